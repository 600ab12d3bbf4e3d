#include "cli/commands/verdict.h"

#include <algorithm>
#include <cstdio>

#include "runtime/host/file_roles.h"
#include "runtime/host/files.h"

namespace ingot {
namespace {

std::string xml_escaped(const std::string& raw) {
  std::string escaped;
  for (const char letter : rt::printable(raw, true)) {
    const bool markup = std::string_view("<>&\"'\n").find(letter) != std::string_view::npos;
    escaped += markup ? rt::text("&#%d;", letter) : std::string(1, letter);
  }
  return escaped;
}

}  // namespace

std::string junit_text(const Verdict& verdict) {
  const std::string subject = xml_escaped(verdict.subject);
  const size_t tests = verdict.comparisons.size();
  const size_t passed = std::ranges::count_if(verdict.comparisons, &rt::Comparison::passed);
  std::string xml = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n";
  xml += rt::text("  <testsuite name=\"%s\" tests=\"%zu\" failures=\"%zu\">\n", subject.c_str(),
                  tests, tests - passed);
  for (const rt::Comparison& comparison : verdict.comparisons) {
    xml += rt::text(R"(    <testcase classname="%s" name="%s">)", subject.c_str(),
                    xml_escaped(comparison.name).c_str());
    if (!comparison.passed()) {
      xml += rt::text(R"(<failure message="%s">%s</failure>)",
                      xml_escaped(rt::describe(comparison)).c_str(),
                      xml_escaped(verdict.diagnosis).c_str());
    }
    xml += "</testcase>\n";
  }
  return xml + "  </testsuite>\n</testsuites>\n";
}

void reserve_verdict(const ComparisonArguments& arguments) {
  if (arguments.junit.empty()) return;
  rt::reserve_output("--junit", arguments.junit,
                     {.start = "<?xml", .mark = "<testsuites>\n  <testsuite", .extension = ".xml"});
}

int report_verdict(const Verdict& verdict, const ComparisonArguments& arguments) {
  if (arguments.json) {
    rt::JsonWriter json;
    json.string("reference", verdict.reference);
    rt::write_comparisons(json, verdict.comparisons);
    if (!verdict.first_wrong_node.empty())
      json.string("first_wrong_node", verdict.first_wrong_node);
    if (!verdict.diagnosis.empty()) json.string("diagnosis", verdict.diagnosis);
    if (!verdict.keep_fp32.empty()) {
      json.open("keep_fp32", '[');
      for (const std::string& name : verdict.keep_fp32) json.string(nullptr, name);
      json.close();
    }
    std::puts(json.finished().c_str());
  } else {
    rt::print_comparisons(verdict.comparisons);
    if (!verdict.diagnosis.empty()) std::puts(rt::printable(verdict.diagnosis, true).c_str());
  }
  if (!arguments.junit.empty()) {
    rt::StagedFiles files;
    files.write(arguments.junit, junit_text(verdict));
    files.commit();
  }
  return rt::all_passed(verdict.comparisons) ? rt::Success : rt::OutputsDiffer;
}

}  // namespace ingot
