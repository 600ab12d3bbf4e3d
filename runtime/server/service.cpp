#include "runtime/server/service.h"

#include <algorithm>
#include <charconv>
#include <chrono>

#include "runtime/host/text.h"

namespace ingot::rt {
namespace {

std::vector<int> chosen_gpus(const std::string& choice) {
  if (gpu_count == nullptr) {
    if (choice.empty()) return {};
    fail(BadInput, "--gpus needs a program for a GPU, and this one is for the CPU");
  }
  std::vector<int> gpus;
  if (choice.empty() || choice == "all") {
    // With no GPU at all, opening the first one says why.
    const int count = choice.empty() ? 1 : std::max(gpu_count(), 1);
    for (int gpu = 0; gpu < count; ++gpu) gpus.push_back(gpu);
    return gpus;
  }
  for (const char *next = choice.data(), *end = next + choice.size(); next <= end; ++next) {
    int gpu = -1;
    next = std::from_chars(next, end, gpu).ptr;
    if (gpu < 0 || (next < end && *next != ',') || std::ranges::count(gpus, gpu) > 0) {
      fail(BadInput, "--gpus needs all, or different numbers such as 0,2; not '%s'",
           choice.c_str());
    }
    gpus.push_back(gpu);
  }
  return gpus;
}

int64_t most_rows(const Model& model) {
  return std::ranges::max(model.variants, {}, &Variant::rows).rows;
}

bool is_worth_a_spare(const Model& model) {
  constexpr size_t LeastCopiedBytes = size_t{1} << 20, MostArenaBytes = size_t{2} << 30;
  if (model.states.size() > 0 || model.entries.size() > 0 || model.arena_bytes > MostArenaBytes)
    return false;
  return std::ranges::any_of(model.variants, [](const Variant& variant) {
    size_t bytes = 0;
    for (const List<TensorInfo> side : {variant.inputs, variant.outputs}) {
      for (const TensorInfo& info : side) bytes += info.bytes;
    }
    return bytes >= LeastCopiedBytes;
  });
}

}  // namespace

struct Service::Waiter {
  Job job;
  std::function<void(Replica&)> work = {};  ///< If set, it takes the job's place and runs alone.
  double arrived = now_us();
  std::condition_variable called;
  Replica* leads = nullptr;
  bool done = false;
};

Service::Place::Place(Service& service) : service_(service) {
  const std::lock_guard lock(service_.mutex_);
  granted_ = service_.held_ < service_.max_queue_;
  if (granted_) ++service_.held_;
}

Service::Place::~Place() {
  const std::lock_guard lock(service_.mutex_);
  if (granted_) --service_.held_;
}

Service::Service(const Model& model, const char* weights, uint64_t seed,
                 const ServerOptions& options)
    : model_(model),
      weights_(weights),
      name_(options.model_name.empty() ? model_.name : options.model_name),
      max_queue_(options.max_queue),
      batching_(!options.no_batching && has_rows(model_)),
      gpus_(chosen_gpus(options.gpus)) {
  for (size_t i = 0; i < std::max<size_t>(gpus_.size(), 1); ++i) {
    Replica& replica =
        replicas_.emplace_back(model, weights, gpus_.empty() ? 0 : gpus_[i], options);
    replica.runner.seed(seed + i);
    replica.runner.prepare_all();
    replica.batch.reserve(max_queue_);  // So that nothing throws while others wait for a thread.
  }
  if (is_worth_a_spare(model)) add_spares(seed + replicas_.size(), options);
}

void Service::add_spares(uint64_t seed, const ServerOptions& options) {
  for (size_t i = 0; i < gpus_.size(); ++i) {
    try {
      Replica& spare = spares_.emplace_back(model_, weights_, gpus_[i], options);
      spare.runner.seed(seed + i);
      spare.runner.prepare_all();
      spare.batch.reserve(max_queue_);
    } catch (const Failure&) {
      if (spares_.size() > i) spares_.pop_back();
      return;  // A GPU that is short of memory does without.
    }
  }
}

std::vector<Runner*> Service::hand_over_runners() {
  handed_over_ = true;
  std::vector<Runner*> runners;
  for (Replica& replica : replicas_) runners.push_back(&replica.runner);
  return runners;
}

Message Service::infer(const Message& message) {
  if (handed_over_) {
    throw Refusal{400, "this model takes text, at /v1/; for tensors, compile it with no tokenizer"};
  }
  const InferRequest request = decode_request(model_, message);
  Waiter self{{request}};
  await_turn(self);
  return encode_response(name_, request, self.job.outputs);
}

void Service::take_turn(const Work& work) {
  InferRequest counted;
  Waiter self{{counted}};
  self.work = [&](Replica& replica) {
    size_t number = 0;
    while (&replicas_[number] != &replica) ++number;
    try {
      counted.plan.rows = work(number);
    } catch (...) {
      self.job.error = std::current_exception();
    }
  };
  await_turn(self);
}

Service::Replica& Service::replica_for(const InferRequest& request) {
  if (model_.states.size() > 0)
    return replicas_[std::hash<std::string>()(request.sequence_id) % replicas_.size()];
  return *std::ranges::min_element(replicas_, {}, [](const Replica& replica) {
    return std::pair(!replica.batch.empty(), replica.runs);
  });
}

Service::Replica* Service::spare_for(const Waiter& waiter) {
  const auto idle = std::ranges::find_if(spares_, [](const Replica& r) { return r.batch.empty(); });
  if (idle == spares_.end() || waiter.work) return nullptr;
  // Starting on fewer rows would halve the batches, and so cost more than the overlap gives.
  int64_t rows = 0;
  for (const Waiter* other : line_) rows += other->job.request.plan.rows;
  return !batching_ || rows >= most_rows(model_) ? &*idle : nullptr;
}

void Service::dispatch() {
  const auto is_idle = [](const Replica& replica) { return replica.batch.empty(); };
  for (size_t i = 0; i < line_.size() && (std::ranges::any_of(replicas_, is_idle) ||
                                          spare_for(*line_[i]) != nullptr);) {
    Waiter& waiter = *line_[i];
    Replica* replica = &replica_for(waiter.job.request);
    if (!is_idle(*replica)) replica = spare_for(waiter);
    if (replica == nullptr) {
      ++i;
      continue;
    }
    take_batch(*replica, waiter);
    waiter.leads = replica;
    waiter.called.notify_one();
  }
}

void Service::take_batch(Replica& replica, const Waiter& first) {
  JoinedRun& joined = replica.engine.joined();
  const bool shares = batching_ && !first.work;
  if (shares) joined.start(first.job.request);
  std::erase_if(line_, [&](Waiter* waiter) {
    const bool joins = waiter == &first || (shares && !waiter->work && !replica.batch.empty() &&
                                            joined.add(waiter->job.request));
    if (!joins) return false;
    replica.batch.push_back(waiter);
    return true;
  });
}

// The thread that is first in line does the run, which saves two hand-overs.
void Service::await_turn(Waiter& self) {
  std::vector<Job*> jobs;
  jobs.reserve(max_queue_);
  std::unique_lock lock(mutex_);
  line_.push_back(&self);
  dispatch();
  self.called.wait(lock, [&] { return self.done || self.leads != nullptr; });
  if (!self.done) {
    Replica& replica = *self.leads;
    const double started = now_us();
    for (Waiter* waiter : replica.batch) jobs.push_back(&waiter->job);
    lock.unlock();
    self.work ? self.work(replica) : replica.engine.run(jobs);
    lock.lock();
    ++replica.runs;
    count_run(replica, started);
    for (Waiter* waiter : replica.batch) {
      waiter->done = true;
      waiter->called.notify_one();
    }
    replica.batch.clear();
    dispatch();
  }
  lock.unlock();
  if (self.job.error) std::rethrow_exception(self.job.error);
}

void Service::count_run(const Replica& replica, double started_us) {
  using namespace std::chrono;
  const double seconds = (now_us() - started_us) / 1e6;
  int64_t rows = 0;
  for (const Waiter* waiter : replica.batch) {
    statistics_.waits.add((started_us - waiter->arrived) / 1e6);
    statistics_.shares.add(seconds);
    const int64_t own = std::max<int64_t>(waiter->job.request.plan.rows, 1);
    rows += own;
    if (!waiter->job.error) statistics_.rows += own;
  }
  statistics_.runs.add(seconds);
  statistics_.last_run_ms =
      duration_cast<milliseconds>(system_clock::now().time_since_epoch()).count();
  if (rows < std::ssize(statistics_.runs_by_rows)) statistics_.runs_by_rows[rows].add(seconds);
}

void Service::record(int http_status, double seconds) {
  const std::lock_guard lock(mutex_);
  ++answers_[http_status];
  (http_status == 200 ? statistics_.successes : statistics_.failures).add(seconds);
  if (http_status == 200) answer_times_.add(seconds);
}

Statistics Service::statistics() const {
  const std::lock_guard lock(mutex_);
  return statistics_;
}

std::string Service::metrics() const {
  MetricsPage page(name_);
  const std::lock_guard lock(mutex_);
  page.begin("ingot_requests_total", "counter", "Inference requests, by HTTP status.");
  for (const auto& [status, count] : answers_) page.sample(count, text(",code=\"%d\"", status));
  page.histogram("ingot_request_seconds", "From the headers to the answer, for status 200.",
                 answer_times_);
  page.single("ingot_queue_seconds_total", "counter",
              "Time that requests spent waiting for the model.", statistics_.waits.seconds);
  page.single("ingot_run_seconds_total", "counter", "Time spent running the model, with copies.",
              statistics_.runs.seconds);
  page.single("ingot_batches_total", "counter",
              "Turns of the model, each for one request or several.", statistics_.runs.count);
  if (!gpus_.empty()) page.begin("ingot_gpu_batches_total", "counter", "The same, for each GPU.");
  for (size_t i = 0; i < gpus_.size(); ++i)
    page.sample(replicas_[i].runs + (i < spares_.size() ? spares_[i].runs : 0),
                text(",gpu=\"%d\"", gpus_[i]));
  page.single("ingot_queued_requests", "gauge", "Requests that are being read, waiting or running.",
              held_);
  return page.finished();
}

}  // namespace ingot::rt
