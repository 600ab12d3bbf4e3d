// ONNX Runtime's GroupQueryAttention, with the forms that its cache can take.
#include "frontend/ops/attention.h"
#include "ir/graph/bit_packing.h"

namespace ingot::frontend {
namespace {

// clang-format off
enum Input : uint8_t {
  kQuery, kKey, kValue, kPastKey, kPastValue, kLastKeys, kTotalLength, kCos, kSin, kPositionIds,
  kBias, kHeadSink, kKeyScale, kValueScale, kQueryNorm, kKeyNorm, kQueryLengths,
};
// clang-format on

/// How the keys or the values are stored: as they are, or divided by a scale and rounded.
class Coding {
 public:
  Coding(const Call& call, std::string_view kind, Input past, Input scale, Value fresh)
      : call_(call), real_(fresh.dtype()), stored_(real_) {
    const int64_t bits = call.integer("kv_cache_bit_width", 0);
    const std::string mode = call.choice(kind, {"NONE", "PER_TENSOR", "PER_CHANNEL"});
    if (mode == "NONE") return;
    stored_ = call.has_input(past) ? call.input(past).dtype() : (bits == 4 ? DType::U8 : DType::I8);
    require(bits == 4 ? stored_ == DType::U8 && fresh.dim(3) % 2 == 0
                      : stored_ == DType::I8 || stored_ == DType::F8E4M3FN,
            "a quantised cache must be int8, float8e4m3fn, or uint8 with 4 bits");
    scale_ = reshape(cast(call.input(scale), DType::F32),
                     mode == "PER_TENSOR" ? Shape{} : Shape{fresh.dim(1), 1, fresh.dim(3)});
  }

  Value encode(Value x) const {
    if (!scale_) return x;
    x = cast(x, DType::F32) / *scale_;
    if (is_minifloat(stored_)) return convert(call_, x, stored_);
    if (stored_ == DType::I8) return cast(clamp(round(x), -128, 127), stored_);
    const Value levels = clamp(round(x), -8, 7) + 8.0;
    const int64_t bytes = x.dim(3) / 2;
    return cast(slice(levels, 3, 0, bytes, 2) + slice(levels, 3, 1, bytes, 2) * 16.0, stored_);
  }

  Value decode(Value rows) const {
    if (!scale_) return rows;
    const Value levels = stored_ == DType::U8
                             ? cast(unpack_rows(rows, 4, 2 * rows.dim(3)), DType::F32) - 8.0
                             : cast(ordinary(rows), DType::F32);
    return cast(levels * *scale_, real_);
  }

 private:
  const Call& call_;
  DType real_, stored_;
  std::optional<Value> scale_;
};

/// Queries, keys and values, split into heads.
std::vector<Value> grouped_heads(const Call& call) {
  const int64_t heads = call.integer("num_heads"), shared = call.integer("kv_num_heads");
  require(heads > 0 && heads < kMaxExtent && shared > 0 && shared <= heads,
          "'kv_num_heads' must be from 1 to 'num_heads'");
  if (!call.has_input(kKey)) {
    return split_axis(split_heads(call.input(kQuery), heads + 2 * shared), 1,
                      {heads, shared, shared});
  }
  return {split_heads(call.input(kQuery), heads), split_heads(call.input(kKey), shared),
          split_heads(call.input(kValue), shared)};
}

/// Positions are int32, and broadcast against the scores: [batch, heads, queries, keys].
class GroupedAttention {
 public:
  explicit GroupedAttention(const Call& call)
      : call_(call),
        builder_(call.builder()),
        parts_(grouped_heads(call)),
        length_(parts_[0].dim(2)),
        window_(std::min(call.integer("local_window_size", -1), kMaxExtent)),
        grows_(!constant_integer(rows_of(call, kPastKey, 2))),
        slides_(call.flag("sliding_window_cache")),
        last_(along(cast(call.input(kLastKeys), DType::I32), 0, 4)) {
    require(constant_integer(rows_of(call, kQuery, 1)).has_value(),
            "the number of its queries cannot vary; use --max-length, or a list of sizes");
    require(last_.dim(0) == parts_[0].dim(0), "'seqlens_k' needs a value for each sequence");
    require(parts_[1].dim(2) == length_ || (parts_[1].dim(2) == 0 && call.has_input(kPastKey)),
            "its keys must be as many as its queries, or none");
    require(!grows_ || (!slides_ && !call.has_input(kQueryLengths)),
            "'sliding_window_cache' and 'query_seqlens' need a cache of a fixed size");
    keys_ = count_keys();
    filled_ = past_length();
    position_ = filled_ + along(arange(builder_, DType::I32, length_), 2, 4);
    first_key_ = slides_ ? filled_ - resident(filled_) : like(filled_, 0);
  }

  Outputs import() {
    normalize_and_rotate();
    const Cache keys = extended(kPastKey, "k_quant_type", kKeyScale, parts_[1]);
    const Cache values = extended(kPastValue, "v_quant_type", kValueScale, parts_[2]);
    const std::optional<Value> sink = sink_scores();
    // A sink is one more key before the others, with no value. That keeps attention in one kernel.
    const int64_t spare = sink ? 1 : 0;
    const auto with_sink = [&](Value rows) {
      const Shape row{rows.dim(0), rows.dim(1), 1, rows.dim(3)};
      return sink ? builder_.concat({builder_.full(row, Scalar::of(rows.dtype(), 0)), rows}, 2)
                  : rows;
    };
    const Value column =
        builder_.iota(DType::I32, {keys_ + spare}, Index::variable(0, keys_ + spare) - spare);
    const Value key = slides_ ? column + first_key_ : column;

    Value scores = attention_scores(parts_[0], with_sink(keys.used), call_.real("scale", 0));
    scores = soft_cap(scores, call_.real("softcap", 0));
    if (call_.has_input(kBias)) scores = scores + widen(bias(key, spare));
    const Value visible = visible_keys(key);
    Value masked = select(visible, scores, kMinusInfinity);
    if (sink) masked = select(column < 0.0, *sink, masked);
    const bool may_hide_rows = call_.has_input(kBias) || window_ == 0 || (window_ > 0 && !grows_);
    const Value weights = softmax_over_keys(masked, may_hide_rows);
    Outputs outputs{merge_heads(weigh_values(weights, with_sink(values.used))), keys.present,
                    values.present};

    const int64_t stage = call_.integer("qk_output", 0);
    if (!call_.wants_output(3)) return outputs;
    require((stage == 1 || stage == 2) && !slides_,
            "'output_qk' needs a 'qk_output' of 1 or 2, and no 'sliding_window_cache'");
    const Value shown = slice(stage == 1 ? select(visible, scores, 0.0) : weights, 3, spare, keys_);
    outputs.emplace_back(cast(shown, parts_[0].dtype()));
    return outputs;
  }

 private:
  struct Cache {
    Value present;
    Value used;  ///< The rows that the queries meet, as floats.
  };

  int64_t past_rows() const {
    return call_.has_input(kPastKey) ? call_.input(kPastKey, 4).dim(2) : 0;
  }

  /// How many keys the queries meet, at most.
  int64_t count_keys() const {
    const int64_t fresh = parts_[1].dim(2);
    if (slides_) {
      require(window_ > 0 && past_rows() >= window_,
              "'sliding_window_cache' needs a past of at least 'local_window_size' rows");
      call_.ignore_inputs({kTotalLength});  // It only bounds 'seqlens_k'.
      return past_rows() + fresh;
    }
    if (!grows_) {
      const int64_t total = call_.known_integer(kTotalLength, "its total sequence length");
      require(total >= length_ && total < kMaxExtent,
              "its total sequence length is less than the length of the queries, or too large");
      return total;
    }
    const Value total = rows_of(call_, kPastKey, 2) + static_cast<double>(fresh);
    const auto is_always = [&](Input input, Value number) {
      return call_.input(input).node().count() == 1 && call_.operand(input).sizes.empty() &&
             is_proved(equal(integer_scalar(call_.input(input)), number));
    };
    require(is_always(kTotalLength, total) && is_always(kLastKeys, total - 1.0),
            "its sequence lengths are not those of its past and its queries together");
    return past_rows() + fresh;
  }

  /// A first prompt is padded on the right.
  bool is_first_prompt() const {
    return !slides_ && keys_ == length_ && !call_.has_input(kQueryLengths);
  }

  /// How many tokens came before the queries.
  Value past_length() const {
    if (is_first_prompt()) return builder_.full(last_.shape(), Scalar::of(DType::I32, 0));
    if (grows_) return last_ - static_cast<double>(length_ - 1);
    const Value fresh = call_.has_input(kQueryLengths)
                            ? along(cast(call_.input(kQueryLengths), DType::I32), 0, 4)
                            : like(last_, static_cast<double>(length_));
    const Value before = max(last_ + 1.0 - fresh, 0.0);
    if (slides_) return before;
    const Value fits = (last_ >= 0.0) & (last_ < static_cast<double>(keys_)) &
                       (before <= static_cast<double>(past_rows()));
    const Value all_fit = cast(
        builder_.reduce(ScalarOp::Min, cast(fits, DType::U8), range(0, 4), false), DType::Bool);
    return before +
           cast(builder_.check(
                    all_fit,
                    "has a 'seqlens_k' that does not fit its cache or its total sequence length"),
                DType::I32);
  }

  /// How many of so many tokens a sliding cache holds. It drops several at a time.
  Value resident(Value tokens) const {
    const auto capacity = static_cast<double>(past_rows());
    const double stride = capacity - static_cast<double>(window_) + 1;
    return tokens - (max(tokens - capacity, 0.0) + (stride - 1)) / stride * stride;
  }

  Value rotary_positions() const {
    const Shape shape{last_.dim(0), length_};
    if (!call_.has_input(kPositionIds)) {
      // Padding may lie beyond the tables.
      return reshape(call_.has_input(kQueryLengths) ? min(position_, last_) : position_, shape);
    }
    const Value ids = call_.input(kPositionIds, 2);
    if (!is_first_prompt() || grows_) return ids;
    return slice(slice(ids, 0, 0, 1), 1, 0, 1) + arange(builder_, ids.dtype(), length_);
  }

  void normalize_and_rotate() {
    const double usual = call_.real("qk_norm_epsilon", 1e-6);
    const bool rotates = call_.flag("do_rotary"), interleaved = call_.flag("rotary_interleaved");
    if (!rotates) call_.ignore_inputs({kCos, kSin, kPositionIds});
    for (const int i : {0, 1}) {
      Value& x = parts_[i];
      const double epsilon = call_.real(i == 0 ? "q_norm_epsilon" : "k_norm_epsilon", usual);
      if (call_.has_input(kQueryNorm + i)) {
        x = cast(normalize_rms(x, {3}, epsilon).values * widen(call_.input(kQueryNorm + i, 1)),
                 x.dtype());
      }
      if (rotates && x.dim(2) == length_) {
        x = rotate_at(x, call_.input(kCos, 2), call_.input(kSin, 2), rotary_positions(), 0,
                      interleaved);
      }
    }
  }

  /// The past's first `filled` rows, then the fresh rows, then zeros up to `capacity`.
  Value appended(Input input, Value fresh, Value filled, int64_t capacity) const {
    const auto padded = [&](Value x) { return pad_axis(x, 2, 0, capacity - x.dim(2), 0); };
    if (!call_.has_input(input) || call_.input(input, 4).dim(2) == 0) return padded(fresh);
    const Value past = padded(call_.input(input));
    const Value row = along(arange(builder_, DType::I32, capacity), 2, 4) - filled;
    if (fresh.dim(2) == 0) return select(row + filled <= last_, past, 0.0);
    const auto length = static_cast<double>(length_);
    return select(row < 0.0, past, select(row < length, rows_at(fresh, row), 0.0));
  }

  static Value rows_at(Value x, Value rows) {
    const Shape shape{x.dim(0), x.dim(1), rows.dim(2), x.dim(3)};
    rows = clamp(rows, 0, static_cast<double>(x.dim(2) - 1));
    return take_along(x, x.builder->broadcast(rows, shape), 2);
  }

  Cache extended(Input past, std::string_view kind, Input scale, Value fresh) const {
    const Coding coding(call_, kind, past, scale, fresh);
    const bool borrows = fresh.dim(2) == 0;
    fresh = coding.encode(fresh);
    if (grows_) {
      const Value all = after_past(call_, past, fresh);
      return {all, coding.decode(all)};
    }
    Value all, present;
    if (slides_) {
      require(!borrows, "'sliding_window_cache' needs keys of its own");
      all = appended(past, fresh, resident(filled_), keys_);
      const Value kept = resident(last_ + 1.0);
      const Value row = along(arange(builder_, DType::I32, past_rows()), 2, 4);
      present = select(row < kept, rows_at(all, row + (last_ + 1.0 - kept - first_key_)), 0.0);
    } else {
      present = all = appended(past, fresh, filled_, std::max(keys_, past_rows()));
    }
    Value used = coding.decode(slice(all, 2, 0, keys_));
    if (call_.has_input(kQueryLengths)) {
      // Rows beyond the last key may hold anything, and zero times NaN is NaN.
      const Value row = along(arange(builder_, DType::I32, keys_), 2, 4);
      used = select(row + first_key_ <= last_, used, 0.0);
    }
    return {present, used};
  }

  std::optional<Value> sink_scores() const {
    const bool is_smooth = call_.integer("smooth_softmax", 0) == 1;
    if (call_.has_input(kHeadSink)) return along(widen(call_.input(kHeadSink, 1)), 1, 4);
    return is_smooth ? std::optional(like(widen(parts_[0]), 0)) : std::nullopt;
  }

  /// The bias has a column for every position, whether or not the cache still holds it.
  Value bias(Value key, int64_t spare) const {
    const Value all = call_.input(kBias);
    require(all.rank() == 4, "'attention_bias' must have 4 dimensions");
    if (!slides_) {
      const Value none =
          builder_.full(joined(part(all.shape(), 0, 3), {spare}), Scalar::of(all.dtype(), 0));
      return builder_.concat({none, slice(all, 3, 0, keys_)}, 3);
    }
    const Shape shape{last_.dim(0), all.dim(1), all.dim(2), key.dim(3)};
    const Value columns = clamp(key, 0, static_cast<double>(all.dim(3) - 1));
    return take_along(builder_.broadcast(all, joined(part(shape, 0, 3), {all.dim(3)})),
                      builder_.broadcast(columns, shape), 3);
  }

  Value visible_keys(Value key) const {
    const bool is_causal = call_.flag("causal", true);
    require(is_causal || window_ < 0, "'local_window_size' needs 'causal'");
    Value visible = key <= last_;
    if (is_causal) visible = (key <= position_) & visible;
    if (window_ >= 0) visible = visible & (position_ - key < static_cast<double>(window_));
    return visible;
  }

  const Call& call_;
  Builder& builder_;
  std::vector<Value> parts_;
  int64_t length_, window_, keys_ = 0;
  bool grows_, slides_;
  Value last_;       ///< The position of each sequence's last key.
  Value filled_;     ///< That of its first query.
  Value position_;   ///< That of each query.
  Value first_key_;  ///< That of its cache's first row.
};

Outputs group_query_attention(const Call& call) { return GroupedAttention(call).import(); }

}  // namespace

Operators grouped_attention_operators() {
  return {{"com.microsoft.GroupQueryAttention", group_query_attention,
           "The total length must be known when compiling, except with `--max-length` or "
           "`sliding_window_cache`."}};
}

}  // namespace ingot::frontend
