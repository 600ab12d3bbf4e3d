#include "runtime/text/chat/render.h"

#include <utility>

#include "runtime/text/chat/builtins.h"
#include "runtime/text/tokenizer.h"

namespace ingot::rt {
namespace {

using Node = TemplateNode;

/// Of nodes within nodes, through calls of macros too.
constexpr int DeepestNode = 1000;

class Renderer {
 public:
  Renderer(TextBlock block, const Value& variables, size_t budget)
      : run_(block, budget), block_(block) {
    for (const NamedText& token : block[block->chat.special_tokens]) {
      define(globals_, block[token.name], Value::string(std::string(block[token.text])));
    }
    const std::span<const Value> members = variables.items();
    for (size_t at = 0; at < members.size(); at += 2) {
      define(globals_, members[at].chars(), members[at + 1]);
    }
  }

  std::string render() {
    try {
      for (const Node& statement : block_[block_->chat.statements]) execute(statement, globals_);
    } catch (const Failure& failure) {
      const char* message = failure.message.c_str();
      if (run_.raised) fail(BadInput, "the chat template refuses this conversation: %s", message);
      fail(BadInput, "the chat template fails at its line %u: %s", line_, message);
    }
    return std::move(output_);
  }

 private:
  /// A loop's step, a macro's call and a captured block have one each. A branch does not.
  struct Scope {
    const Scope* outer = nullptr;
    std::vector<std::pair<std::string_view, Value>> variables = {};
  };
  enum class Flow { Onward, Break, Continue };

  /// Pays for a node, and counts it among those that are open.
  class Visit {
   public:
    Visit(Renderer& renderer, const Node& node) : depth_(renderer.depth_) {
      renderer.line_ = node.line;
      renderer.run_.spend(Value::ItemWeight + node.text.count);
      if (++depth_ > DeepestNode) fail(BadInput, "its expressions or macros nest too deeply");
    }
    ~Visit() { --depth_; }
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;

   private:
    int& depth_;
  };

  void define(Scope& scope, std::string_view name, Value value) {
    run_.spend(scope.variables.size() * (name.size() + 1));
    for (auto& [known, held] : scope.variables) {
      if (known != name) continue;
      held = std::move(value);
      return;
    }
    scope.variables.emplace_back(name, std::move(value));
  }

  Value look_up(std::string_view name, const Scope& innermost) {
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      run_.spend(scope->variables.size() * (name.size() / 8 + 1));
      for (const auto& [known, held] : scope->variables) {
        if (known == name) return held;
      }
    }
    const int function = find_builtin(name);
    if (function >= 0) return Value::numbered(Value::Kind::Method, function);
    return undefined("'" + std::string(name) + "' is undefined");
  }

  void assign(const Node& target, Value value, Scope& scope) {
    const std::span<const Node> parts = block_[target.parts];
    if (target.kind == Node::Name) return define(scope, block_[target.text], std::move(value));
    if (target.kind == Node::Attribute) {
      const Value holder = evaluate(parts[0], scope);
      if (!holder.is(Value::Kind::Namespace)) refuse_type(holder, "a namespace to assign to");
      return put_member(run_, run_.namespaces[holder.whole()], text_of(target), std::move(value));
    }
    const Value::Items items = items_of(run_, value);
    if (items.size() != parts.size()) {
      fail(BadInput, "it unpacks %zu values into %zu names", items.size(), parts.size());
    }
    for (size_t i = 0; i < parts.size(); ++i) assign(parts[i], items[i], scope);
  }

  Value text_of(const Node& node) const { return Value::string(std::string(block_[node.text])); }

  Flow execute(const Node& node, Scope& scope) {
    const Visit visit(*this, node);
    const std::span<const Node> parts = block_[node.parts];
    switch (node.kind) {
      case Node::Block:
        for (const Node& statement : parts) {
          if (const Flow flow = execute(statement, scope); flow != Flow::Onward) return flow;
        }
        break;
      case Node::If:
        for (size_t at = 0; at < parts.size(); at += 2) {
          if (is_true(evaluate(parts[at], scope))) return execute(parts[at + 1], scope);
        }
        break;
      case Node::For:
        return loop(node, scope);
      case Node::Break:
        return Flow::Break;
      case Node::Continue:
        return Flow::Continue;
      case Node::Set:
        assign(parts[0], evaluate(parts[1], scope), scope);
        break;
      case Node::Macro:
        macros_.push_back(&node);
        define(scope, block_[node.text],
               Value::numbered(Value::Kind::Macro, std::ssize(macros_) - 1));
        break;
      default:
        write(to_text(run_, evaluate(node, scope)));
    }
    return Flow::Onward;
  }

  void write(const std::string& more) {
    if (output_.size() + more.size() > MostTextBytes) {
      fail(BadInput, "it gives more than %zu MiB of text", MostTextBytes >> 20);
    }
    output_ += more;
  }

  /// `items` ends with the step's own if the loop does not look ahead.
  Value loop_object(const Value::Items& items, int64_t at) {
    static const Value::Items names = [] {
      Value::Items made;
      for (const char* name : {"index0", "last", "first", "index", "length", "revindex",
                               "revindex0", "previtem", "nextitem", "depth", "depth0"}) {
        made.insert(made.end(), {Value::string(name), {}});
      }
      return made;
    }();
    static const Value beyond = undefined("the loop has no such item");
    const int64_t count = std::ssize(items);
    const Value values[]{Value::integer(at),
                         Value::boolean(at + 1 == count),
                         Value::boolean(at == 0),
                         Value::integer(at + 1),
                         Value::integer(count),
                         Value::integer(count - at),
                         Value::integer(count - at - 1),
                         at > 0 ? items[at - 1] : beyond,
                         at + 1 < count ? items[at + 1] : beyond,
                         Value::integer(1),
                         Value::integer(0)};
    Value::Items members = names;
    for (size_t i = 0; i < std::size(values); ++i) members[2 * i + 1] = values[i];
    run_.spend_on_items(std::size(values));
    return Value::of(Value::Kind::Dict, std::move(members));
  }

  Flow loop(const Node& node, Scope& outer) {
    const std::span<const Node> parts = block_[node.parts];
    const Node &target = parts[0], &condition = parts[2], &body = parts[3];
    const Value::Items offered = items_of(run_, evaluate(parts[1], outer));
    Value::Items items;
    size_t tested = 0;
    // Jinja tests an item only when it needs it, so the condition sees what earlier steps did.
    const auto find_up_to = [&](size_t count) {
      while (items.size() < count && tested < offered.size()) {
        Scope trial{&outer};
        assign(target, offered[tested++], trial);
        if (is_true(evaluate(condition, trial))) items.push_back(offered[tested - 1]);
      }
    };
    bool finished_a_step = false;
    for (size_t at = 0; find_up_to(at + 1 + node.number), at < items.size(); ++at) {
      Scope step{&outer, {{"loop", loop_object(items, static_cast<int64_t>(at))}}};
      assign(target, items[at], step);
      const Flow flow = execute(body, step);
      if (flow == Flow::Break) break;
      finished_a_step = finished_a_step || flow == Flow::Onward;
    }
    Scope otherwise{&outer};
    return finished_a_step ? Flow::Onward : execute(parts[4], otherwise);
  }

  Value capture(const Node& body, Scope& scope) {
    std::string around = std::exchange(output_, "");
    execute(body, scope);
    return Value::string(std::exchange(output_, std::move(around)));
  }

  Value call_macro(const Node& macro, const Value::Items& values, const Value::Items& keywords) {
    const std::span<const Node> parts = block_[macro.parts], parameters = parts.subspan(1);
    Scope scope{&globals_};
    size_t used = 0;
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Value name = text_of(parameters[i]);
      const Value* given = i < values.size() ? &values[i] : find_member(run_, keywords, name);
      if (given != nullptr) ++used;
      define(scope, block_[parameters[i].text],
             given != nullptr ? *given : evaluate(block_[parameters[i].parts][0], scope));
    }
    if (used < values.size() + keywords.size() / 2) {
      fail(BadInput, "the macro '%s' does not take these arguments",
           text_of(macro).chars().c_str());
    }
    return capture(parts[0], scope);
  }

  Value call(const Node& node, Scope& scope) {
    Value::Items values, keywords;
    for (const Node& part : block_[node.parts]) {
      if (part.kind != Node::Keyword) {
        values.push_back(evaluate(part, scope));
        continue;
      }
      const Value given = evaluate(block_[part.parts][0], scope);
      if (part.text.count > 0) {
        keywords.insert(keywords.end(), {text_of(part), given});
        continue;
      }
      if (!given.is(Value::Kind::Dict)) refuse_type(given, "a dict after **");
      run_.spend_on_items(given.items().size());
      keywords.insert(keywords.end(), given.items().begin(), given.items().end());
    }
    line_ = node.line;
    int64_t builtin = node.number;
    if (node.kind == Node::Call) {
      const Value callee = values[0];
      values.erase(values.begin());
      builtin = callee.whole();
      if (callee.is(Value::Kind::Macro)) return call_macro(*macros_[builtin], values, keywords);
      if (!callee.is(Value::Kind::Method) || builtin < 0)
        refuse_type(callee, "a function or macro");
    }
    return call_builtin(run_, static_cast<int>(builtin), std::move(values), std::move(keywords));
  }

  Value compare(std::span<const Node> parts, Scope& scope) {
    Value left = evaluate(parts[0], scope);
    for (const Node& link : parts.subspan(1)) {
      Value right = evaluate(block_[link.parts][0], scope);
      if (!is_true(call_builtin(run_, static_cast<int>(link.number), {left, right}))) {
        return Value::boolean(false);
      }
      left = std::move(right);
    }
    return Value::boolean(true);
  }

  /// For the nodes that need all their parts.
  Value combine(const Node& node, Scope& scope) {
    Value::Items parts, members;
    for (const Node& part : block_[node.parts]) parts.push_back(evaluate(part, scope));
    line_ = node.line;
    switch (node.kind) {
      case Node::Attribute:
        return attribute_of(run_, parts[0], block_[node.text]);
      case Node::Item:
        return item_of(run_, parts[0], parts[1]);
      case Node::Slice:
        return slice_of(run_, parts[0], std::span(parts).last<3>());
      case Node::List:
        return Value::of(Value::Kind::List, std::move(parts));
      case Node::Tuple:
        return Value::of(Value::Kind::Tuple, std::move(parts));
      default:
        for (size_t at = 0; at < parts.size(); at += 2) {
          put_member(run_, members, parts[at], parts[at + 1]);
        }
        return Value::of(Value::Kind::Dict, std::move(members));
    }
  }

  Value evaluate(const Node& node, Scope& scope) {
    const Visit visit(*this, node);
    const std::span<const Node> parts = block_[node.parts];
    switch (node.kind) {
      case Node::Undefined:
        return undefined(std::string(block_[node.text]));
      case Node::None:
        return Value::none();
      case Node::Boolean:
        return Value::boolean(node.number != 0);
      case Node::Integer:
        return Value::integer(node.number);
      case Node::Real:
        return Value::numbered(Value::Kind::Real, node.number);
      case Node::Text:
        return text_of(node);
      case Node::Name:
        return look_up(block_[node.text], scope);
      case Node::Builtin:
      case Node::Call:
        return call(node, scope);
      case Node::Compare:
        return compare(parts, scope);
      case Node::Choose:
        return evaluate(parts[is_true(evaluate(parts[0], scope)) ? 1 : 2], scope);
      case Node::And:
      case Node::Or: {
        Value left = evaluate(parts[0], scope);
        return is_true(left) == (node.kind == Node::Or) ? left : evaluate(parts[1], scope);
      }
      case Node::Capture: {
        Scope inner{&scope};
        return capture(parts[0], inner);
      }
      default:
        return combine(node, scope);
    }
  }

  Rendering run_;
  const TextBlock block_;
  Scope globals_;
  std::vector<const Node*> macros_;
  std::string output_;
  uint32_t line_ = 1;
  int depth_ = 0;
};

}  // namespace

bool template_mentions(TextBlock block, std::string_view word) {
  for (std::vector left{block->chat.statements}; !left.empty() && !word.empty();) {
    const std::span<const Node> nodes = block[left.back()];
    left.pop_back();
    for (const Node& node : nodes) {
      if (block[node.text] == word) return true;
      if (node.parts.count > 0) left.push_back(node.parts);
    }
  }
  return false;
}

std::string render_template(TextBlock block, const Value& variables, size_t budget) {
  return Renderer(block, variables, budget).render();
}

}  // namespace ingot::rt
