// Sums up how a decoder computes one token's results, without the cost of computing them. What
// follows from constants and positions is evaluated. What follows from the token or the caches is
// hashed, and each long sum is sampled at places that depend on its length alone.
#pragma once

#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "passes/fusion/attention.h"

namespace ingot {

using Point = std::vector<int64_t>;

/// Up to `most` of the numbers below `count`, evenly spread, with the first and the last.
std::vector<int64_t> spread_sample(int64_t count, int64_t most, uint64_t seed);

/// A DecoderGraph::every_row, and what every fingerprint of it needs.
struct DecoderFacts {
  explicit DecoderFacts(Graph graph);

  Graph graph;
  std::vector<bool> reads_tokens;  ///< Those of this run, or of earlier ones through a cache.
  std::map<NodeId, AttentionMatch> attention;  ///< Over a cache, by the second product.
};

class Fingerprint {
 public:
  /// Of token number `row` of a run that finds `length` tokens in the caches.
  Fingerprint(const DecoderFacts& decoder, int64_t length, int64_t row, uint64_t seed);

  /// One head of an attention, at the token.
  struct Head {
    const AttentionMatch* match;
    Point at;  ///< In the match's coordinates.
  };

  /// Of the logits and the new rows of the caches. It leaves out masks and biases of attention,
  /// since a softmax gives the same for many of them.
  uint64_t hash() const { return hash_; }
  const std::vector<Head>& heads() const { return heads_; }
  /// What the head's softmax takes for a key whose product with the query is `dot`.
  double logit(const Head& head, int64_t key, double dot);
  /// The first node that computes something that `other` does not.
  NodeId first_difference(const Fingerprint& other) const;

 private:
  struct Term {
    uint64_t hash = 0;
    std::optional<Scalar> number;
  };

  static Term of(const Scalar& number);
  Term value(NodeId id, const Point& at);
  Term compute(NodeId id, const Point& at);
  Term map(const Node& node, const Point& at);
  Term gather(const Node& node, const Point& at);
  Term viewed(NodeId source, const IndexMap& map, const Point& at, const Scalar& fill);
  Term product(NodeId id, const Point& at);
  uint64_t attention(NodeId id, const AttentionMatch& match, Point at);
  uint64_t line(NodeId id, size_t operand, Point at);
  uint64_t new_row(const Node& write, int64_t row);
  const Tensor& whole(NodeId id);
  Scalar score(const AttentionMatch& match, NodeId id, const Point& at, double dot);

  const DecoderFacts& decoder_;
  const Graph& graph_;
  int64_t length_, position_;
  uint64_t seed_, hash_ = 0;
  std::vector<std::unordered_map<int64_t, Term>> terms_;  ///< By row-major position.
  std::map<std::tuple<NodeId, size_t, Point>, uint64_t> lines_;
  std::map<NodeId, Tensor> tensors_;
  std::vector<Head> heads_;
};

}  // namespace ingot
