// cpp-httplib's server, with limits on how long a slow client may keep one of its threads.
#pragma once

#define CPPHTTPLIB_LISTEN_BACKLOG 1024
#include <httplib.h>

#include <cmath>

#include "runtime/host/executor.h"

namespace ingot::rt {

class PacedServer final : public httplib::Server {
 public:
  /// A client may be silent for this long, in the middle of a request or after a stop.
  static constexpr double SilenceSeconds = 5;
  /// It may fall this far behind the slowest rate.
  static constexpr double SlackSeconds = 10, SlowestBytesPerSecond = 1000;

  /// Closes the port. Requests that have begun must arrive within SilenceSeconds.
  void wind_down() {
    deadline_ = seconds() + SilenceSeconds;
    stop();
  }

  /// Whether the calling thread gave up waiting for its request.
  static bool request_timed_out() { return exchange.timed_out; }
  /// Makes the answer that the calling thread is about to send its connection's last.
  static void close_after(httplib::Response& response) {
    exchange.is_last = true;
    if (response.headers.erase("Keep-Alive") > 0) response.set_header("Connection", "close");
  }

 private:
  struct Exchange {
    bool timed_out, is_last;
  };
  static inline thread_local Exchange exchange{};

  static double seconds() { return now_us() / 1e6; }

  /// One request and its answer.
  class PacedStream final : public httplib::Stream {
   public:
    PacedStream(Stream& socket, const std::atomic<double>& deadline)
        : socket_(socket), deadline_(deadline) {}

    ssize_t read(char* to, size_t size) override {
      if (socket_.is_readable()) return earn(reading_, socket_.read(to, size));
      const double start = seconds();
      const double patience = std::min({SilenceSeconds, reading_, deadline_ - start});
      ssize_t count = -1;
      if (patience > 0 && !exchange.timed_out) {
        const auto micro = static_cast<time_t>(patience * 1e6);
        socket_.set_read_timeout(micro / 1000000, micro % 1000000);
        count = socket_.read(to, size);
        if (count >= 0 || socket_.get_error() != httplib::Error::Timeout) {
          reading_ -= seconds() - start;
          return earn(reading_, count);
        }
      }
      exchange.timed_out = true;
      return count;
    }

    ssize_t write(const char* from, size_t size) override {
      if (writing_ <= 0) return -1;
      const double start = seconds();
      const ssize_t count = socket_.write(from, size);
      writing_ -= seconds() - start;
      return std::isinf(deadline_.load()) ? earn(writing_, count) : count;
    }

    bool is_readable() const override { return socket_.is_readable(); }
    bool wait_readable() const override { return socket_.wait_readable(); }
    bool wait_writable() const override { return socket_.wait_writable(); }
    void get_remote_ip_and_port(std::string& ip, int& port) const override {
      socket_.get_remote_ip_and_port(ip, port);
    }
    void get_local_ip_and_port(std::string& ip, int& port) const override {
      socket_.get_local_ip_and_port(ip, port);
    }
    socket_t socket() const override { return socket_.socket(); }
    time_t duration() const override { return socket_.duration(); }

   private:
    static ssize_t earn(double& slack, ssize_t bytes) {
      const double earned = static_cast<double>(bytes) / SlowestBytesPerSecond;
      if (bytes > 0) slack = std::min(SlackSeconds, slack + earned);
      return bytes;
    }

    Stream& socket_;
    const std::atomic<double>& deadline_;
    double reading_ = SlackSeconds, writing_ = SlackSeconds;
  };

  bool process_and_close_socket(socket_t socket) override {
    exchange = {};
    const bool served = httplib::detail::process_server_socket(
        svr_sock_, socket, keep_alive_max_count_, keep_alive_timeout_sec_, read_timeout_sec_,
        read_timeout_usec_, write_timeout_sec_, write_timeout_usec_,
        [&](httplib::Stream& stream, bool is_last, bool& closed) {
          exchange = {};
          PacedStream paced(stream, deadline_);
          const bool answered = process_request(paced, "", 0, "", 0, is_last, closed, nullptr);
          closed = closed || exchange.timed_out || exchange.is_last;
          return answered;
        });
    if (exchange.is_last) let_the_client_finish(socket);
    httplib::detail::shutdown_socket(socket);
    httplib::detail::close_socket(socket);
    return served;
  }

  /// Closing with bytes unread resets the connection, and the client then never sees the answer.
  static void let_the_client_finish(socket_t socket) {
    constexpr double MostSeconds = 2;
    shutdown(socket, SHUT_WR);
    char ignored[1 << 16];
    for (const double end = seconds() + MostSeconds; seconds() < end;) {
      if (httplib::detail::select_read(socket, 0, 200000) <= 0) return;
      if (recv(socket, ignored, sizeof(ignored), 0) <= 0) return;
    }
  }

  std::atomic<double> deadline_{INFINITY};
};

}  // namespace ingot::rt
