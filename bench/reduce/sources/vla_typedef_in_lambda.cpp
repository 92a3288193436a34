// clang 22 crashes in code generation: a lambda uses a variably modified type that it does not capture.
#include <vector>

struct Matrix {
  int row_count;
  int column_count;
  std::vector<int> cells;

  int get_cell(int row, int column) const { return cells[row * column_count + column]; }
};

int sum_diagonal(const Matrix &matrix) {
  int sum = 0;
  for (int index = 0; index < matrix.row_count; ++index)
    sum += matrix.get_cell(index, index);
  return sum;
}

int read_second_row(Matrix &matrix) {
  typedef int Row[matrix.column_count];
  auto read = [](int *cells) {
    Row *rows = reinterpret_cast<Row *>(cells);
    return rows + 1;
  };
  return matrix.cells.empty() ? sum_diagonal(matrix) : **read(matrix.cells.data());
}
