"""Products of a matrix with a vector, four rows at a time so that the vector is loaded less."""

from fastest._kernels.jit import kernel, piece, summing
from fastest._types import Floats


@summing
def dot(a: Floats, b: Floats) -> float:
    found = 0.0
    for i in range(a.size):
        found += a[i] * b[i]
    return found


@summing
def sum_of(values: Floats) -> float:
    found = 0.0
    for i in range(values.size):
        found += values[i]
    return found


@piece
def divide(values: Floats, divisor: float, out: Floats) -> None:
    for i in range(out.size):
        out[i] = values[i] / divisor


@summing
def project(rows: Floats, count: int, vector: Floats, out: Floats) -> None:
    """out[k] = rows[k] · vector, for the first `count` rows."""
    for k0 in range(0, count, 4):
        k1, k2, k3 = min(k0 + 1, count - 1), min(k0 + 2, count - 1), min(k0 + 3, count - 1)
        s0 = s1 = s2 = s3 = 0.0
        for i in range(vector.size):
            s0 += rows[k0, i] * vector[i]
            s1 += rows[k1, i] * vector[i]
            s2 += rows[k2, i] * vector[i]
            s3 += rows[k3, i] * vector[i]
        out[k0], out[k1], out[k2], out[k3] = s0, s1, s2, s3


@summing
def subtract(rows: Floats, count: int, amounts: Floats, vector: Floats) -> None:
    """vector −= Σ amounts[k] rows[k], over the first `count` rows."""
    whole = count - count % 4
    for k in range(0, whole, 4):
        a, b, c, d = amounts[k], amounts[k + 1], amounts[k + 2], amounts[k + 3]
        for i in range(vector.size):
            vector[i] -= (
                a * rows[k, i] + b * rows[k + 1, i] + c * rows[k + 2, i] + d * rows[k + 3, i]
            )
    for k in range(whole, count):
        a = amounts[k]
        for i in range(vector.size):
            vector[i] -= a * rows[k, i]


@summing
def slope(columns: Floats, j: int, shift: Floats, vector: Floats) -> float:
    """(columns[j] − shift) · vector."""
    found = 0.0
    for i in range(shift.size):
        found += (columns[j, i] - shift[i]) * vector[i]
    return found


@summing
def price(columns: Floats, shift: Floats, vector: Floats, slopes: Floats, squares: Floats) -> None:
    """The `slope` and the squared length of every shifted column."""
    for j in range(0, slopes.size, 2):
        k = min(j + 1, slopes.size - 1)
        slope_j = slope_k = square_j = square_k = 0.0
        for i in range(shift.size):
            a, b = columns[j, i] - shift[i], columns[k, i] - shift[i]
            slope_j += a * vector[i]
            slope_k += b * vector[i]
            square_j += a * a
            square_k += b * b
        slopes[j], slopes[k], squares[j], squares[k] = slope_j, slope_k, square_j, square_k


@kernel
def price_columns(
    columns: Floats, shift: Floats, vector: Floats, slopes: Floats, squares: Floats
) -> None:
    price(columns, shift, vector, slopes, squares)


@kernel
def price_rows(
    rows: Floats, shift: Floats, vector: Floats, slopes: Floats, squares: Floats
) -> None:
    """Add these rows' share to what `price` computes, for a matrix of shape (n, M)."""
    whole = shift.size - shift.size % 4
    for i in range(0, whole, 4):
        s0, s1, s2, s3 = shift[i], shift[i + 1], shift[i + 2], shift[i + 3]
        v0, v1, v2, v3 = vector[i], vector[i + 1], vector[i + 2], vector[i + 3]
        for j in range(slopes.size):
            a, b = rows[i, j] - s0, rows[i + 1, j] - s1
            c, d = rows[i + 2, j] - s2, rows[i + 3, j] - s3
            slopes[j] += (a * v0 + b * v1) + (c * v2 + d * v3)
            squares[j] += (a * a + b * b) + (c * c + d * d)
    for i in range(whole, shift.size):
        for j in range(slopes.size):
            a = rows[i, j] - shift[i]
            slopes[j] += a * vector[i]
            squares[j] += a * a
