#include "runtime/server/service.h"

#include <cstring>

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

/// The right to use the executor. The request's own thread runs it, which saves two hand-overs.
class Service::Turn {
 public:
  explicit Turn(Service& service) : service_(service) {
    const double arrived = now_us();
    std::unique_lock lock(service_.mutex_);
    service_.line_.push_back(&called_);
    called_.wait(lock, [&] { return service_.line_.front() == &called_; });
    started_ = now_us();
    service_.queue_seconds_ += (started_ - arrived) / 1e6;
  }

  ~Turn() {
    const std::lock_guard lock(service_.mutex_);
    service_.run_seconds_ += (now_us() - started_) / 1e6;
    service_.line_.pop_front();
    if (!service_.line_.empty()) service_.line_.front()->notify_one();
  }

 private:
  Service& service_;
  std::condition_variable called_;
  double started_ = 0;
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

Service::Service(const Model& model, Executor& executor, std::string name, size_t max_queue)
    : model_(model), executor_(executor), name_(std::move(name)), max_queue_(max_queue) {}

Message Service::infer(const Message& message) {
  const InferRequest request = decode_request(model_, message);
  return encode_response(model_, name_, request, run(request));
}

std::vector<std::string> Service::run(const InferRequest& request) {
  const Turn turn(*this);
  for (size_t i = 0; i < model_.inputs.size(); ++i) {
    if (model_.inputs[i].frozen != nullptr) continue;
    memcpy(executor_.input(i), request.inputs[i].bytes.data(), model_.inputs[i].bytes);
  }
  if (const int fault = executor_.run(); fault != 0) fail_on_fault(model_, fault);
  std::vector<std::string> outputs;
  for (const WantedOutput& wanted : request.outputs) {
    outputs.emplace_back(executor_.output(wanted.index), model_.outputs[wanted.index].bytes);
  }
  return outputs;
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
  begin("ingot_queued_requests", "gauge", "Requests that are being read, waiting or running.");
  sample("", "", held_);
  return page;
}

}  // namespace ingot::rt
