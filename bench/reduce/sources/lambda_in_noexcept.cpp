// clang 14 crashes in template instantiation: a lambda in a noexcept specifier captures a parameter.
#include <cstdio>
#include <utility>

template <class First, class Second> struct Pair {
  First first;
  Second second;
};

template <class Value> int create_default() {
  return [](auto value) noexcept(noexcept([&] { return value; }())) { return value; }(Value{});
}

template <class Value> int print_twice(Pair<Value, Value> pair) {
  Value zero = create_default<Value>();
  std::swap(pair.first, pair.second);
  return std::printf("%d %d\n", pair.first + zero, pair.second);
}

int main() { return print_twice(Pair<int, int>{1, 2}); }
