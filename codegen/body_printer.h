// Prints a Body's instructions as C++ statements, each when it is first needed.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "ir/program/program.h"

namespace ingot {

/// While an outline is printed, a number is the mark, one of these, its digits, and the mark again.
enum class Blank : char {
  Value = 'v',
  Divisor = 'd',
  Factor = 'f',   ///< The bits of a float32, such as a quantiser's scale.
  Grain = 'g',    ///< A constant that divides the number in all uses.
  Members = 'm',  ///< No number, but the place for the members that the others need.
};
constexpr char kBlankMark = '$';

std::string marked(Blank blank, int64_t number);
/// Leaves the first mark and the Blank of each number in `text`, and returns the numbers.
std::vector<int64_t> take_blanks(std::string& text);

/// The data members of one functor. They are named by position, so equal layers give equal text.
struct FunctorFields {
  const Program& program;
  std::vector<BufferId> buffers;
  std::vector<int> fault_sites;
  bool wide_offsets = false;
  bool blanks_layers = false, blanks_sizes = false;

  /// Spells a number that may follow from the sizes.
  std::string size(int64_t number, Blank blank = Blank::Value) const;
  /// These spell what may differ from layer to layer: a float32, and where in a buffer it starts.
  std::string factor(const Scalar& value) const;
  std::string start(int64_t offset) const;
  std::string pointer(BufferId buffer);
  std::string fault_site(int site);
};

/// What the code calls kBatch, kRow and kColumn.
using VariableNames = std::array<const char*, 3>;

class BodyPrinter {
 public:
  BodyPrinter(const Body& body, FunctorFields& fields, VariableNames names,
              bool across_rows = false);

  /// Prints the instruction, after whatever it needs, unless that has been done.
  void compute(ValueId id);
  void store(const Store& store, const std::string& condition = "");
  /// An expression for the value in lane `lane`.
  std::string use(ValueId id) const;
  /// An expression for the first element that a Load reads, whatever its predicate.
  std::string address(ValueId load);

  /// A Load is two steps, which may be far apart: into `target` as stored, then widened from there.
  std::string raw_type(ValueId load) const;
  void read_raw(ValueId load, const std::string& target);
  void set_raw(ValueId load, std::string source) { raw_[load] = std::move(source); }

  /// Says that the value is in `name`, an array of lanes if it varies.
  void define(ValueId id, std::string name, bool is_wide = false) {
    names_[id] = std::move(name);
    is_wide_[id] = is_wide;
  }
  void forget(ValueId id) { names_[id].clear(); }
  bool is_defined(ValueId id) const { return !names_[id].empty(); }
  /// The instruction will assign to `name` instead of declaring a variable.
  void set_destination(ValueId id, std::string name) { destinations_[id] = std::move(name); }
  bool varies(ValueId id) const { return varying_[id]; }
  /// The start of a statement that runs for each lane.
  std::string each_lane() const;

  /// On the CPU: an expression for all lanes of the value, as a Wide.
  std::string wide(ValueId id) const;
  /// Whether a reduction's lanes are a Wide.
  bool folds_wide(const Instruction& fold) const;

  void line(const std::string& text);
  void open(const std::string& header);
  void close();
  /// The statements so far; printing starts afresh after it.
  std::string take();

 private:
  std::string index(const Index& index, bool is_offset = false) const;
  std::string offset(const Place& place, bool first_lane) const;
  bool moves_as_packet(const Place& place) const;
  std::string expression(ValueId id);
  std::string application(const Instruction& code) const;

  bool can_be_wide(DType dtype) const;
  bool is_contiguous(const Place& place) const;
  /// These give nothing, or false, where the lanes must go one by one.
  std::string wide_index(const Index& counted) const;
  std::string wide_application(const Instruction& code) const;
  std::string wide_expression(ValueId id);
  bool store_wide(const Store& store, const std::string& guard);

  const Body& body_;
  FunctorFields& fields_;
  VariableNames variables_;
  std::vector<bool> varying_, is_wide_;
  std::vector<std::string> names_, raw_, destinations_;
  std::string text_;
  int depth_ = 2;
};

/// Whether any offset of the step might not fit in 32 bits.
bool needs_wide_offsets(const Program& program, const Step& step);

}  // namespace ingot
