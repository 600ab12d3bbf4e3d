#include "cli/driver/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <chrono>

#include "runtime/host/text.h"

namespace ingot {
namespace {

const auto start = std::chrono::steady_clock::now();

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("ingot", std::make_shared<spdlog::sinks::stderr_sink_st>());
    made.set_pattern("%v");
    return made;
  }();
  return instance;
}

}  // namespace

void show_progress(bool shown) {
  logger().set_level(shown ? spdlog::level::info : spdlog::level::warn);
}

void progress(const std::string& message) {
  logger().info(rt::text("[%5.1f s] %s", elapsed_seconds(), rt::printable(message).c_str()));
}

double elapsed_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace ingot
