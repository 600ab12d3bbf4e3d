#include "frontend/sizes/default_rule.h"

#include <algorithm>
#include <set>

#include "frontend/sizes/rules.h"
#include "ir/graph/canonical.h"
#include "ir/index/affine.h"

namespace ingot::frontend {
namespace {

/// Thrown where an element's place matters, so that the rule starts again with packed axes.
struct NeedsPacking {};

/// What a node that was made from stand-ins becomes for the true operands.
struct Followed {
  Value value;
  std::vector<Track> tracks = {};
};

void require_apart(bool holds) {
  require(holds, "it would mix elements along an axis whose size varies, which is not supported");
}

/// The variable of which an index is a run of digits, as in `d1 / 4 % 8`.
std::optional<int> digits_of(const Index& index) {
  if (index.constant() != 0 || index.terms().size() != 1 || index.terms()[0].coefficient != 1)
    return std::nullopt;
  const Atom& atom = *index.terms()[0].atom;
  return atom.kind == Atom::Kind::Variable ? atom.id : digits_of(atom.dividend);
}

int variable_of(const Track& track) { return digits_of(track.position).value(); }

/// The tracks of an operand as its reader has them, who must read each such axis whole and in
/// order.
std::vector<Track> through(std::vector<Track> tracks, const IndexMap& map) {
  for (Track& track : tracks) {
    track.position = track.position.substitute(map.coords);
    require_apart(digits_of(track.position) && track.position.max() + 1 == track.extent.capacity);
    for (const Guard& guard : map.guards) require_apart(!guard.index.uses(variable_of(track)));
  }
  return tracks;
}

bool changes_along(Value x, int axis, int depth = 4) {
  const Node& node = x.node();
  if (node.op == Op::View || node.op == Op::Iota) return map_uses(node.maps[0], axis);
  if (node.op != Op::Map || depth == 0) return true;
  return std::ranges::any_of(node.inputs, [&](NodeId input) {
    return changes_along({x.builder, input}, axis, depth - 1);
  });
}

bool has_position(const std::vector<Track>& tracks, const Index& position) {
  return std::ranges::count(tracks, position, &Track::position) > 0;
}

class Follower {
 public:
  Follower(const Call& call, Reach reach, bool packs)
      : call_(call), builder_(call.builder()), reach_(reach), packs_(packs) {}

  Outputs run() {
    Outputs outputs = import_plainly(call_.with_operands(stand_ins()));
    outputs.resize(std::min(outputs.size(), call_.output_count()));
    std::set<NodeId> made;
    std::vector<NodeId> pending;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!call_.wants_output(i)) outputs[i] = {};
      if (outputs[i].kind != Operand::Kind::Absent) pending.push_back(outputs[i].tensor().id);
    }
    while (!pending.empty()) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (!made.insert(id).second || id <= followed_.rbegin()->first) continue;
      pending.insert(pending.end(), builder_.node(id).inputs.begin(),
                     builder_.node(id).inputs.end());
    }
    const auto is_followed = [&](NodeId id) { return followed_.contains(id); };
    // An operator that takes only an operand's shape has taken its capacity.
    for (const auto& entry : followed_)
      require_apart(reach_ != Reach::Elementwise || made.contains(entry.first));
    const NodeId last_stand_in = followed_.rbegin()->first;
    for (const NodeId id : made) {
      if (id > last_stand_in && std::ranges::any_of(builder_.node(id).inputs, is_followed))
        followed_[id] = follow(builder_.node(id));
    }
    for (Operand& output : outputs) {
      if (output.kind == Operand::Kind::Absent) continue;
      // What is made from no operand's elements may have been made from its capacity.
      require_apart(is_followed(output.value.id));
      output = as_sized(followed_.at(output.value.id));
    }
    return outputs;
  }

 private:
  /// New inputs take the operands' places, since one node may stand for tensors of several sizes.
  std::vector<Operand> stand_ins() {
    std::vector<Operand> operands = call_.operands();
    std::map<size_t, Sized> sized;
    std::map<NodeId, int64_t> rooms;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (operands[i].sizes.empty()) continue;
      const Sized x = packs_ ? Sized(operands[i]) : Sized::in_place(operands[i]);
      for (const Extent& extent : sized.emplace(i, x).first->second.axes) {
        if (!extent.count) continue;
        int64_t& room = rooms.try_emplace(extent.count->id, extent.capacity).first->second;
        if (room != extent.capacity && !packs_) throw NeedsPacking{};
        room = std::min(room, extent.capacity);
      }
    }
    for (auto& [i, x] : sized) {
      Followed input{x.value};
      for (int axis = 0; axis < x.value.rank(); ++axis) {
        Extent& extent = x.axes[axis];
        if (!extent.count) continue;
        // An axis of one element has no variable to follow.
        extent.capacity = std::max<int64_t>(rooms.at(extent.count->id), 2);
        input.value = with_capacity(input.value, axis, extent.capacity);
        input.tracks.push_back({Index::variable(axis, extent.capacity), extent});
      }
      const Value stand_in =
          Builder::Enclosure(builder_).placeholder(x.value.dtype(), input.value.shape());
      followed_[stand_in.id] = input;
      operands[i] = at_capacity({stand_in, x.axes});
    }
    return operands;
  }

  Followed known(NodeId id) const {
    const auto found = followed_.find(id);
    return found != followed_.end() ? found->second : Followed{{&builder_, id}};
  }

  Sized as_sized(const Followed& x) const {
    Extents axes = extents_of(x.value);
    for (const Track& track : x.tracks) {
      const int axis = variable_of(track);
      const int64_t length = x.value.dim(axis), repeats = length / track.extent.capacity;
      require_apart(!axes[axis].count && length % track.extent.capacity == 0 &&
                    track.position == Index::variable(axis, length) / repeats);
      axes[axis] = merged(builder_, {track.extent, {repeats}});
    }
    return {x.value, axes};
  }

  Followed follow(Node node) {
    std::vector<Followed> operands;
    for (const NodeId input : node.inputs) operands.push_back(known(input));
    conditions_.clear();
    std::vector<Track> tracks;
    switch (node.op) {
      case Op::View:
        tracks = through(operands[0].tracks, node.maps[0]);
        break;
      case Op::Map:
        divide_by_true_count(node, operands);
        tracks = side_by_side(operands);
        break;
      case Op::Reduce:
        if (const auto count = count_of_ones(node, operands[0])) return *count;
        tracks = reduce(node, operands[0]);
        break;
      case Op::Contract:
        tracks = contract(node, operands);
        break;
      case Op::Concat:
        if (const auto all = join_varying(node, operands)) return *all;
        tracks = side_by_side(operands);
        break;
      case Op::Gather:
      case Op::Scatter:
        tracks = index(node, operands);
        break;
      default:
        for (const Followed& operand : operands) {
          for (const Track& track : tracks = operand.tracks)
            require_apart(
                (node.op == Op::Scan || node.op == Op::Sort || node.op == Op::ArgReduce) &&
                variable_of(track) < operand.value.rank() - 1);
        }
    }
    for (size_t i = 0; i < operands.size(); ++i) node.inputs[i] = operands[i].value.id;
    Value result = builder_.add(std::move(node));
    for (const Value condition : conditions_) result = provided(result, condition, kSizesDiffer);
    return {result, tracks};
  }

  void unite(std::vector<Track>& tracks, const std::vector<Track>& more) {
    for (const Track& track : more) {
      const auto same = std::ranges::find(tracks, track.position, &Track::position);
      if (same == tracks.end()) {
        tracks.push_back(track);
      } else if (!same->extent.same_places(track.extent)) {
        if (same->extent.is_scattered() || track.extent.is_scattered()) throw NeedsPacking{};
        conditions_.push_back(equal(*same->extent.count, *track.extent.count));
      }
    }
  }

  /// For operands that are read at the node's own coordinates.
  std::vector<Track> side_by_side(const std::vector<Followed>& operands,
                                  std::vector<Track> tracks = {}) {
    for (const Followed& operand : operands) unite(tracks, operand.tracks);
    for (const Track& track : tracks) {
      for (const Followed& operand : operands) {
        if (track.extent.is_scattered() && !has_position(operand.tracks, track.position) &&
            changes_along(operand.value, variable_of(track))) {
          throw NeedsPacking{};
        }
      }
    }
    return tracks;
  }

  NodeId behind_views(NodeId id) const {
    const Node& node = builder_.node(id);
    return node.op == Op::View && node.maps[0].guards.empty() ? behind_views(node.inputs[0]) : id;
  }

  /// How many true elements a Reduce folds for each result.
  Value folded_count(const Node& node) const {
    Extents factors{{element_count(node.reduced)}};
    for (const Track& track : known(node.inputs[0]).tracks) {
      if (variable_of(track) < node.rank()) continue;
      factors[0].capacity /= track.extent.capacity;
      factors.push_back(track.extent);
    }
    return total_size(builder_, factors);
  }

  void divide_by_true_count(const Node& node, std::vector<Followed>& operands) const {
    const Node& total = builder_.node(behind_views(node.inputs[0]));
    if (node.scalar != ScalarOp::Div || total.op != Op::Reduce || total.scalar != ScalarOp::Add ||
        uniform_value(operands[1].value) !=
            Scalar::of_integer(node.dtype, element_count(total.reduced))) {
      return;
    }
    const Value count = integer_scalar(max(folded_count(total), 1.0));
    if (!constant_integer(count))
      operands[1].value = builder_.broadcast(cast(count, node.dtype), node.shape);
  }

  /// Models count their tokens by summing a mask of ones, and the count must stay a known size.
  std::optional<Followed> count_of_ones(const Node& node, const Followed& operand) const {
    if (node.op != Op::Reduce || node.scalar != ScalarOp::Add || reach_ == Reach::Elementwise ||
        uniform_value(operand.value) != Scalar::of(node.dtype, 1)) {
      return std::nullopt;
    }
    Followed count{builder_.broadcast(cast(folded_count(node), node.dtype), node.shape),
                   operand.tracks};
    std::erase_if(count.tracks,
                  [&](const Track& track) { return variable_of(track) >= node.rank(); });
    return count;
  }

  std::vector<Track> reduce(const Node& node, Followed& operand) {
    const Scalar neutral = identity_of(node.scalar, operand.value.dtype());
    const NodeId source = behind_views(node.inputs[0]);
    std::vector<Track> kept;
    for (size_t i = 0; i < operand.tracks.size(); ++i) {
      const Track& track = operand.tracks[i];
      if (variable_of(track) < node.rank()) {
        kept.push_back(track);
        continue;
      }
      require_apart(reach_ != Reach::Elementwise);
      if (node.scalar != ScalarOp::Max) {
        operand.value = masked(operand.value, track, neutral);
        continue;
      }
      // The rest of a softmax then reads the masked scores too, which keeps its usual form.
      Followed& scores = followed_.at(source);
      scores.value = masked(scores.value, scores.tracks[i], neutral);
      const Node& view = builder_.node(node.inputs[0]);
      operand.value = source == node.inputs[0]
                          ? scores.value
                          : builder_.view(scores.value, view.shape, view.maps[0]);
    }
    return kept;
  }

  std::vector<Track> contract(const Node& node, std::vector<Followed>& operands) {
    const std::vector<Track> sides[]{through(operands[0].tracks, node.maps[0]),
                                     through(operands[1].tracks, node.maps[1])};
    std::vector<Track> all = sides[0], kept;
    unite(all, sides[1]);
    for (const Track& track : all) {
      const bool is_summed = variable_of(track) >= node.rank();
      require_apart(!is_summed || reach_ != Reach::Elementwise);
      if (!is_summed) kept.push_back(track);
      std::optional<Track> own[2];
      for (const int side : {0, 1}) {
        const auto found = std::ranges::find(sides[side], track.position, &Track::position);
        if (found != sides[side].end()) {
          own[side] = operands[side].tracks[found - sides[side].begin()];
        } else if (map_uses(node.maps[side], variable_of(track)) && track.position.is_affine()) {
          // The other operand has a fixed size there.
          conditions_.push_back(
              equal(*track.extent.count, static_cast<double>(track.extent.capacity)));
        }
      }
      if (!is_summed) continue;
      if (own[0] && own[1]) {
        mask_factors(operands[0].value, *own[0], operands[1].value, *own[1]);
      } else {
        Value& x = operands[own[0] ? 0 : 1].value;
        x = masked(x, own[0] ? *own[0] : *own[1], Scalar::of(x.dtype(), 0));
      }
    }
    return kept;
  }

  std::optional<Followed> join_varying(const Node& node, const std::vector<Followed>& operands) {
    const auto varies = [&](const Followed& x) {
      return std::ranges::count(x.tracks, node.axis, variable_of) > 0;
    };
    if (std::ranges::none_of(operands, varies)) return std::nullopt;
    require_apart(reach_ != Reach::Elementwise);
    std::vector<Sized> pieces;
    Extents shared = extents_of(operands[0].value);
    for (const Followed& x : operands) {
      pieces.push_back(as_sized(x));
      for (const Track& track : x.tracks)
        shared[variable_of(track)] = pieces.back().axes[variable_of(track)];
    }
    // A piece that the operator made itself has the others' sizes.
    for (Sized& x : pieces) {
      for (int axis = 0; axis < node.rank(); ++axis) {
        if (axis != node.axis && !x.axes[axis].count) x.axes[axis] = shared[axis];
      }
    }
    Sized all = concatenated(call_, pieces, node.axis);
    if (packs_) all = all.packed(node.axis);
    Followed result{with_capacity(all.value, node.axis, node.shape[node.axis])};
    all.axes[node.axis].capacity = node.shape[node.axis];
    for (int axis = 0; axis < node.rank(); ++axis) {
      if (all.axes[axis].count)
        result.tracks.push_back({Index::variable(axis, node.shape[axis]), all.axes[axis]});
    }
    return result;
  }

  std::vector<Track> index(const Node& node, std::vector<Followed>& operands) {
    std::vector<Track> of_data = operands[0].tracks;
    std::erase_if(of_data, [&](const Track& track) {
      if (std::ranges::count(node.indexed_axes, variable_of(track)) == 0) return false;
      require_apart(reach_ == Reach::Samples);
      if (track.extent.is_scattered()) throw NeedsPacking{};
      return true;
    });
    const std::vector<Track> rows = through(of_data, node.maps[0]);
    const std::vector<Track> tracks = side_by_side(part(operands, 1), rows);
    // An index in the padding must not count as a fault.
    for (size_t i = operands.size() - node.indexed_axes.size(); i < operands.size(); ++i) {
      Value& indices = operands[i].value;
      for (const Track& track : operands[i].tracks)
        indices = masked(indices, track, Scalar::of(indices.dtype(), 0));
    }
    if (node.op == Op::Gather) return tracks;
    require_apart(tracks.size() == rows.size());  // The padding's updates then land in padding.
    return of_data;
  }

  const Call& call_;
  Builder& builder_;
  Reach reach_;
  bool packs_;
  std::map<NodeId, Followed> followed_;
  std::vector<Value> conditions_;  ///< What the node that is being followed takes for granted.
};

/// As its first operand, with nothing else that varies.
bool takes_empty_tensor(const Call& call, Reach reach) {
  const std::vector<Operand>& operands = call.operands();
  return (operands.size() == 1 || reach == Reach::Elementwise) && !operands[0].sizes.empty() &&
         operands[0].value.node().count() == 0 &&
         std::all_of(operands.begin() + 1, operands.end(),
                     [](const Operand& other) { return other.sizes.empty(); });
}

}  // namespace

Outputs follow_sizes(const Call& call, Reach reach) {
  // An empty tensor leaves no primitives to follow.
  if (takes_empty_tensor(call, reach)) {
    const Sized x = Sized::in_place(call.operand(0));
    Outputs outputs = import_at_capacity(call, {{0, x.value}});
    require_apart(outputs[0].tensor().shape() == x.value.shape());
    outputs[0] = Sized(outputs[0].tensor(), x.axes);
    return outputs;
  }
  try {
    return Follower(call, reach, false).run();
  } catch (const NeedsPacking&) {
    return Follower(call, reach, true).run();
  }
}

}  // namespace ingot::frontend
