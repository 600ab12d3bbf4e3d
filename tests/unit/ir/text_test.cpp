#include "ir/graph/text.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

namespace ingot {
namespace {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("every primitive survives printing and parsing") {
  const std::string text = R"(frozen 1 "n": int64[] = {3}
%0: float32[2, 3] = input "x\x0a\x22"
%1: float32[3] = constant {0.1, -inf, 1e+20}
%2: int64[2, 3] = iota d0 + d1 % 2
%3: float32[2, 3] = view %1[d1 - 1 if 0 <= d1 - 1 < 3] else -2  # "Pad_1"
%4: bool[2, 3] = less_equal %0 %3
%5: float32[4, 3] = concat 0 %0 %3
%6: float32[2, 3] = gather %5[%2, d1]
%7: float32[4, 3] = scatter add %6 into %5[%2, d1]
%8: float32[4] = reduce max %7
%9: int64[4] = arg_reduce min %7
%10: float32[4] = contract [3] %7[d0, d1] %1[d1]
%11: float32[4] = scan mul %10
%12: int64[4] = sort max %11
output "y" %12
)";
  CHECK(to_text(parse_graph(text)) == text);
}

TEST_CASE("the parser names the line") {
  CHECK_THROWS_WITH(parse_graph("%0: float32[] = input \"x\"\n%1: float32[] = neg %1"),
                    ContainsSubstring("line 2") && ContainsSubstring("an earlier node"));
}

TEST_CASE("the verifier names the node and the rule") {
  const auto with = [](const std::string& node) {
    return parse_graph("%0: float32[4] = input \"x\"\n%1: " + node + "  # \"culprit\"");
  };
  CHECK_THROWS_WITH(with("float32[5] = neg %0"),
                    ContainsSubstring("culprit") && ContainsSubstring("wrong shape"));
  CHECK_THROWS_WITH(with("float32[4] = less %0 %0"), ContainsSubstring("wrong type"));
  CHECK_THROWS_WITH(with("float32[4] = view %0[d0 + 1]"), ContainsSubstring("outside"));
  CHECK_THROWS_WITH(with("float32[7] = concat 0 %0 %0"), ContainsSubstring("add up"));
  CHECK_THROWS_WITH(with("float32[] = reduce sub %0"), ContainsSubstring("scalar operation"));
}

}  // namespace
}  // namespace ingot
