#include "runtime/server/service.h"

#include "runtime/host/text.h"

namespace ingot::rt {
namespace {

std::string label_value(const std::string& raw) {
  std::string escaped;
  for (const char c : printable(raw)) {
    if (c == '"' || c == '\\') escaped += '\\';
    escaped += c;
  }
  return escaped;
}

}  // namespace

struct Service::Waiter {
  Job job;
  double arrived = now_us();
  std::condition_variable called;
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

Service::Service(Runner& runner, const ServerOptions& options)
    : model_(runner.model()),
      engine_(runner, options.max_sequences),
      name_(options.model_name.empty() ? model_.name : options.model_name),
      max_queue_(options.max_queue),
      batching_(!options.no_batching && has_rows(model_)) {
  batch_.reserve(max_queue_);  // So that nothing throws while others wait for this thread.
}

Message Service::infer(const Message& message) {
  const InferRequest request = decode_request(model_, message);
  return encode_response(name_, request, run(request));
}

void Service::take_batch() {
  batch_.clear();
  const InferRequest& first = line_.front()->job.request;
  int64_t room = batching_ ? engine_.room_for(first) : 0;
  std::erase_if(line_, [&](Waiter* waiter) {
    const InferRequest& request = waiter->job.request;
    const bool joins = &request == &first ||
                       (batching_ && request.plan.rows <= room && engine_.can_join(first, request));
    if (!joins) return false;
    room -= request.plan.rows;
    batch_.push_back(waiter);
    return true;
  });
}

// The thread that is first in line does the run, which saves two hand-overs.
std::vector<Array> Service::run(const InferRequest& request) {
  Waiter self{{request}};
  std::vector<Job*> jobs;
  jobs.reserve(max_queue_);
  std::unique_lock lock(mutex_);
  line_.push_back(&self);
  self.called.wait(lock, [&] { return self.done || (!running_ && line_.front() == &self); });
  if (!self.done) {
    take_batch();
    const double started = now_us();
    for (Waiter* waiter : batch_) {
      queue_seconds_ += (started - waiter->arrived) / 1e6;
      jobs.push_back(&waiter->job);
    }
    running_ = true;
    lock.unlock();
    engine_.run(jobs);
    lock.lock();
    running_ = false;
    run_seconds_ += (now_us() - started) / 1e6;
    ++batches_;
    for (Waiter* waiter : batch_) {
      waiter->done = true;
      waiter->called.notify_one();
    }
    if (!line_.empty()) line_.front()->called.notify_one();
  }
  lock.unlock();
  if (self.job.error) std::rethrow_exception(self.job.error);
  return std::move(self.job.outputs);
}

void Service::record(int http_status, double seconds) {
  const std::lock_guard lock(mutex_);
  ++answers_[http_status];
  if (http_status != 200) return;
  request_seconds_ += seconds;
  for (size_t i = 0; i < std::size(Buckets); ++i) at_most_[i] += seconds <= Buckets[i] ? 1 : 0;
}

std::string Service::metrics() const {
  const std::string model = label_value(name_);
  std::string page;
  const char* family = "";
  const auto begin = [&](const char* name, const char* type, const char* help) {
    family = name;
    page += text("# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
  };
  const auto sample = [&](const char* suffix, const std::string& labels, auto value) {
    page += text("%s%s{model=\"%s\"%s} %.15g\n", family, suffix, model.c_str(), labels.c_str(),
                 static_cast<double>(value));
  };

  const std::lock_guard lock(mutex_);
  begin("ingot_requests_total", "counter", "Inference requests, by HTTP status.");
  for (const auto& [status, count] : answers_) sample("", text(",code=\"%d\"", status), count);
  begin("ingot_request_seconds", "histogram", "From the headers to the answer, for status 200.");
  for (size_t i = 0; i < std::size(Buckets); ++i) {
    sample("_bucket", text(",le=\"%g\"", Buckets[i]), at_most_[i]);
  }
  sample("_bucket", ",le=\"+Inf\"", answers_.at(200));
  sample("_sum", "", request_seconds_);
  sample("_count", "", answers_.at(200));
  begin("ingot_queue_seconds_total", "counter", "Time that requests spent waiting for the model.");
  sample("", "", queue_seconds_);
  begin("ingot_run_seconds_total", "counter", "Time spent running the model, with copies.");
  sample("", "", run_seconds_);
  begin("ingot_batches_total", "counter", "Turns of the model, each for one request or several.");
  sample("", "", batches_);
  begin("ingot_queued_requests", "gauge", "Requests that are being read, waiting or running.");
  sample("", "", held_);
  return page;
}

}  // namespace ingot::rt
