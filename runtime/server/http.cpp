// The server's sockets, routes and signals.
#include <malloc.h>

#include <charconv>

#include "runtime/host/server.h"
#include "runtime/host/text.h"
#include "runtime/server/api_key.h"
#include "runtime/server/connections.h"
#include "runtime/server/service.h"
#include "runtime/server/text_routes.h"
#include "runtime/server/triton.h"

namespace ingot::rt {
namespace {

using httplib::Request;
using httplib::Response;

constexpr const char* JsonType = "application/json";
constexpr const char* JsonLengthHeader = "Inference-Header-Content-Length";
/// An open connection holds a thread. These serve idle ones, probes and refusals.
constexpr size_t SpareThreads = 128;
constexpr size_t MostWaitingConnections = 512;
constexpr size_t RequestsPerConnection = 10000;

std::atomic<bool> stop_requested{false};

template <class T>
std::optional<T> whole_number(const std::string& digits) {
  T value{};
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, value);
  return error == std::errc() && stop == end ? std::optional(value) : std::nullopt;
}

size_t default_body_limit(const Model& model) {
  constexpr size_t BytesPerValue = 32, Envelope = size_t{1} << 20;
  size_t most_values = 0;
  for (const Variant& variant : model.variants) {
    size_t values = 0;
    for (const TensorInfo& info : variant.inputs) values += info.bytes / size_of(info.dtype);
    // A range of rows may reach further than its rungs.
    if (model.row_range >= 0 && model.ranges[model.row_range].span.high < MostRows) {
      values *= (model.ranges[model.row_range].span.high + variant.rows - 1) / variant.rows;
    }
    most_values = std::max(most_values, values);
  }
  return Envelope + most_values * BytesPerValue;
}

void refuse(const Request& request, Response& response, int status, const std::string& message) {
  std::string body;
  if (text_error_body != nullptr) body = text_error_body(request.path, {status, message});
  response.status = status;
  response.set_content(body.empty() ? error_body(message) : body, JsonType);
}

void report_readiness(JsonWriter json, Response& response) {
  const bool ready = !stop_requested;
  json.boolean("ready", ready);
  if (!ready) json.string("error", "the server is stopping");
  response.status = ready ? 200 : 503;
  response.set_content(json.finished(), JsonType);
}

Refusal too_slow() {
  return {408, text("the request came too slowly: it paused for %g s, fell %g s behind %g bytes a "
                    "second, or was unfinished when the server stopped",
                    PacedServer::SilenceSeconds, PacedServer::SlackSeconds,
                    PacedServer::SlowestBytesPerSecond)};
}

Refusal too_large(size_t most_bytes) {
  return {413, text("the body is over the limit of %zu bytes; see --max-body", most_bytes)};
}

/// What a POST keeps until its answer is written.
struct Admitted {
  explicit Admitted(Service& service) : place(service) {}

  Service::Place place;
  RouteCall call;
};

class HttpServer {
 public:
  HttpServer(const Model& model, const char* weights, uint64_t seed, const ServerOptions& options)
      : model_(model),
        service_(model, weights, seed, options),
        max_body_(options.max_body > 0 ? options.max_body : default_body_limit(model_)) {
    if (text_routes != nullptr) text_ = text_routes(service_);
    size_t largest_body = max_body_;
    for (Route& route : text_.routes) {
      route.most_bytes = std::max(max_body_, options.max_body > 0 ? 0 : route.most_bytes);
      largest_body = std::max(largest_body, route.most_bytes);
    }
    const size_t threads = options.max_queue + SpareThreads;
    http_.new_task_queue = [threads] {
      return new httplib::ThreadPool(threads, threads, MostWaitingConnections);
    };
    http_.set_tcp_nodelay(true);
    http_.set_keep_alive_max_count(RequestsPerConnection);
    http_.set_payload_max_length(largest_body);
    // The default, SO_REUSEPORT, would let two models answer on one port by turns.
    http_.set_socket_options([](socket_t socket) {
      const int on = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    });
    // Otherwise a client that never pauses would keep a stopping server alive.
    http_.set_post_routing_handler([](const Request&, Response& response) {
      if (stop_requested || response.status >= 400) PacedServer::close_after(response);
    });
    http_.set_pre_routing_handler([this](const Request& request, Response& response) {
      using Outcome = httplib::Server::HandlerResponse;
      if (key_.admits(request.path, request.get_header_value("Authorization"))) {
        return Outcome::Unhandled;
      }
      response.set_header("WWW-Authenticate", "Bearer");
      refuse(request, response, 401, "the API key is wrong; send 'Authorization: Bearer KEY'");
      service_.record(response.status, 0);
      return Outcome::Handled;
    });
    add_routes();
  }

  void bind(const std::string& address) {
    const size_t colon = address.rfind(':');
    const std::string shown = colon == std::string::npos ? "127.0.0.1" : address.substr(0, colon);
    const bool bracketed = shown.starts_with('[') && shown.ends_with(']');
    const std::string host = bracketed ? shown.substr(1, shown.size() - 2) : shown;
    const std::optional<uint16_t> wanted = whole_number<uint16_t>(address.substr(colon + 1));
    if (!wanted || host.empty()) {
      fail(BadInput, "--serve needs PORT or HOST:PORT, not '%s'", address.c_str());
    }
    int port = *wanted;
    if (port == 0) {
      port = http_.bind_to_any_port(host);
    } else if (!http_.bind_to_port(host, port)) {
      port = -1;
    }
    if (port < 0) {
      fail(MachineLacks, "cannot listen on %s:%d: the port is taken, or the host is not this one",
           shown.c_str(), *wanted);
    }
    fprintf(stderr, "serving '%s' at http://%s:%d\n", printable(service_.name()).c_str(),
            printable(shown).c_str(), port);
  }

  /// While it drains it is not ready, and ends each connection after an answer.
  void run(double drain_seconds) {
    std::atomic<bool> ended{false};
    // A signal handler may do little more than set a flag.
    std::thread watcher([&] {
      const auto pause = [] { std::this_thread::sleep_for(std::chrono::milliseconds(20)); };
      while (!ended && !(stop_requested && http_.is_running())) pause();
      for (const double end = now_us() + drain_seconds * 1e6;
           !ended && !device_failed_ && now_us() < end;)
        pause();
      is_closing_ = true;
      http_.wind_down();
    });
    const bool stopped_cleanly = http_.listen_after_bind();
    ended = true;
    watcher.join();
    if (!device_failure_.empty()) fail(MachineLacks, "%s", device_failure_.c_str());
    if (!stopped_cleanly) fail(MachineLacks, "cannot accept connections any more");
  }

 private:
  void add_routes() {
    http_.Get("/v2/health/live", [](const Request&, Response& response) {
      response.set_content(R"({"live": true})", JsonType);
    });
    http_.Get("/v2/health/ready",
              [](const Request&, Response& response) { report_readiness({}, response); });
    http_.Get("/v2", [this](const Request&, Response& response) {
      response.set_content(server_metadata(model_), JsonType);
    });
    http_.Get("/metrics", [this](const Request&, Response& response) {
      response.set_content(service_.metrics() + (text_.metrics ? text_.metrics() : ""),
                           "text/plain; version=0.0.4");
    });
    add_triton_routes();
    for (const std::string path : {"/v2/models/:name", "/v2/models/:name/versions/:version"}) {
      http_.Get(path + "/ready", [this](const Request& request, Response& response) {
        if (!names_our_model(request, response)) return;
        JsonWriter json;
        json.string("name", service_.name());
        report_readiness(json, response);
      });
      describe(path, [](const Service& s) { return model_metadata(s.model(), s.name()); });
      describe(path + "/config", model_configuration);
      describe(path + "/stats", model_statistics);
      http_.Post(path + "/infer", [this](const Request& request, Response& response,
                                         const httplib::ContentReader& reader) {
        const double start = now_us();
        if (names_our_model(request, response)) {
          or_refuse(request, response, [&] { infer(request, reader, response); });
        }
        service_.record(response.status, (now_us() - start) / 1e6);
      });
    }
    if (text_routes != nullptr) add_text_routes();
    http_.set_error_handler([this](const Request& request, Response& response) {
      if (!response.body.empty()) return;
      const Refusal refusal = explained(response.status);
      refuse(request, response, refusal.status, refusal.message);
    });
  }

  void describe(const std::string& path, std::string (*description)(const Service&)) {
    http_.Get(path, [this, description](const Request& request, Response& response) {
      if (names_our_model(request, response)) response.set_content(description(service_), JsonType);
    });
  }

  void add_triton_routes() {
    if (service_.name() != "stats") {
      http_.Get("/v2/models/stats", [this](const Request&, Response& response) {
        response.set_content(model_statistics(service_), JsonType);
      });
    }
    http_.Post("/v2/repository/index", [this](const Request&, Response& response) {
      response.set_content(repository_index(service_, !stop_requested), JsonType);
    });
    http_.Post(
        "/v2/repository/models/:name/:action", [](const Request& request, Response& response) {
          refuse(request, response, 400, "the model is part of this program, and is always loaded");
        });
  }

  void add_text_routes() {
    http_.Get("/health",
              [](const Request&, Response& response) { report_readiness({}, response); });
    for (const Route& route : text_.routes) {
      if (route.kind == Route::Get) {
        http_.Get(route.path, [this, &route](const Request& request, Response& response) {
          or_refuse(request, response, [&] { set_reply(response, route.answer({request.path})); });
        });
        continue;
      }
      http_.Post(route.path, [this, &route](const Request& request, Response& response,
                                            const httplib::ContentReader& reader) {
        const double start = now_us();
        or_refuse(request, response, [&] { post(route, request, reader, response); });
        if (!response.content_provider_) service_.record(response.status, (now_us() - start) / 1e6);
      });
    }
  }

  /// For a status that cpp-httplib chose.
  Refusal explained(int status) const {
    if (PacedServer::request_timed_out()) return too_slow();
    if (status == 400) return {400, "the request is not valid HTTP, or ended early"};
    if (status != 413) return {status, httplib::status_message(status)};
    return too_large(max_body_);
  }

  bool names_our_model(const Request& request, Response& response) const {
    const auto version = request.path_params.find("version");
    if (request.path_params.at("name") == service_.name() &&
        (version == request.path_params.end() || version->second == ModelVersion)) {
      return true;
    }
    refuse(request, response, 404,
           text("this server has only the model '%s', version %s", service_.name().c_str(),
                ModelVersion));
    return false;
  }

  /// Fills the call's body, or its form.
  static void read_body(const Request& request, const httplib::ContentReader& reader,
                        const Response& response, const Route& route, RouteCall& call) {
    constexpr size_t MostParts = 256;
    const bool is_form = route.kind == Route::Form;
    if (request.is_multipart_form_data() != is_form ||
        request.get_header_value("Content-Encoding", "identity") != "identity") {
      throw Refusal{415, is_form
                             ? "the body must be uncompressed multipart/form-data"
                             : "the body must be uncompressed JSON, or JSON and binary tensors"};
    }
    const size_t length = request.get_header_value_u64("Content-Length");
    if (length > route.most_bytes) throw too_large(route.most_bytes);
    if (!is_form) call.body.reserve(length);
    size_t received = 0;
    const auto receive = [&](const char* bytes, size_t count) {
      (is_form ? call.form.back().content : call.body).append(bytes, count);
      return (received += count) <= route.most_bytes;
    };
    const auto begin_part = [&](const httplib::FormData& part) {
      call.form.push_back({part.name});
      return call.form.size() <= MostParts;
    };
    if (is_form ? reader(begin_part, receive) : reader(receive)) return;
    if (PacedServer::request_timed_out()) throw too_slow();
    if (response.status == 413 || received > route.most_bytes) throw too_large(route.most_bytes);
    throw Refusal{400, is_form ? text("the form is malformed, or has over %zu parts", MostParts)
                               : "the body ended early"};
  }

  std::shared_ptr<Admitted> admit(const Request& request, const httplib::ContentReader& reader,
                                  const Response& response, const Route& route) {
    auto admitted = std::make_shared<Admitted>(service_);
    if (!admitted->place.granted()) throw Refusal{503, "the queue is full"};
    admitted->call = {request.path, "", {}, now_us(), request.is_connection_closed};
    read_body(request, reader, response, route, admitted->call);
    return admitted;
  }

  void infer(const Request& request, const httplib::ContentReader& reader, Response& response) {
    const auto admitted = admit(request, reader, response, {Route::Post, "", {}, max_body_});
    Message message{std::move(admitted->call.body)};
    if (request.has_header(JsonLengthHeader)) {
      message.json_bytes = whole_number<size_t>(request.get_header_value(JsonLengthHeader));
      if (!message.json_bytes) throw Refusal{400, text("%s is not a number", JsonLengthHeader)};
    }
    Message reply = service_.infer(message);
    if (reply.json_bytes) response.set_header(JsonLengthHeader, std::to_string(*reply.json_bytes));
    set_reply(response,
              {std::move(reply.body), reply.json_bytes ? "application/octet-stream" : JsonType});
  }

  void post(const Route& route, const Request& request, const httplib::ContentReader& reader,
            Response& response) {
    const auto admitted = admit(request, reader, response, route);
    RouteReply reply = route.answer(admitted->call);
    if (!reply.stream) return set_reply(response, std::move(reply));
    // cpp-httplib starts no stream once its port is closed.
    if (is_closing_) throw Refusal{503, "the server is stopping"};
    response.status = 200;
    response.set_header("Cache-Control", "no-cache");
    const auto status = std::make_shared<int>(ClientLeft);
    const auto write_all = [=, this, stream = std::move(reply.stream)](size_t /*offset*/,
                                                                       httplib::DataSink& sink) {
      Response outcome;
      or_refuse({}, outcome, [&] {
        outcome.status = stream([&](std::string_view bytes) {
          return bytes.empty() || sink.write(bytes.data(), bytes.size());
        });
      });
      *status = outcome.status;
      sink.done();
      return true;
    };
    response.set_chunked_content_provider(reply.content_type, write_all, [=, this](bool /*sent*/) {
      service_.record(*status, (now_us() - admitted->call.arrived_us) / 1e6);
    });
  }

  static void set_reply(Response& response, RouteReply reply) {
    response.status = reply.status;
    response.set_content(std::move(reply.body), reply.content_type);
  }

  void or_refuse(const Request& request, Response& response, const std::function<void()>& answer) {
    try {
      answer();
    } catch (const Refusal& refusal) {
      if (refusal.status == 503) response.set_header("Retry-After", "1");
      refuse(request, response, refusal.status, refusal.message);
    } catch (const std::bad_alloc&) {
      refuse(request, response, 503, "out of memory");
    } catch (const Failure& failure) {
      refuse(request, response, failure.status == BadInput ? 400 : 500, failure.message);
      // A GPU that has failed stays failed, so the best that can follow is a restart.
      if (failure.status != BadInput && !device_failed_.exchange(true)) {
        stop_requested = true;
        device_failure_ = failure.message;
      }
    }
  }

  const ApiKey key_;
  const Model& model_;
  Service service_;
  const size_t max_body_;
  TextRoutes text_;
  std::string device_failure_;
  std::atomic<bool> device_failed_{false}, is_closing_{false};
  PacedServer http_;
};

}  // namespace

void serve(const Model& model, const char* weights, uint64_t seed, const ServerOptions& options) {
  // Keeps freed buffers for the next request: faulting fresh pages in costs more than all the rest.
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
  mallopt(M_ARENA_MAX, 4);  // Or each connection's thread would start with none of them.

  HttpServer server(model, weights, seed, options);
  struct sigaction stop{};
  stop.sa_handler = [](int) { stop_requested = true; };
  stop.sa_flags = SA_RESTART | SA_RESETHAND;  // A second signal ends the process at once.
  sigaction(SIGTERM, &stop, nullptr);
  sigaction(SIGINT, &stop, nullptr);

  server.bind(options.address);
  server.run(options.drain_seconds);
}

}  // namespace ingot::rt
