// Arithmetic on single elements of any type. Integers wrap around, and no argument is undefined behaviour.
#include <cmath>
#include <type_traits>

#include "base.h"

template <class T>
using Wrapping = std::conditional_t<std::is_floating_point_v<T>, T, std::uint64_t>;

template <class T>
T plus(T a, T b) { return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b)); }

template <class T>
T minus(T a, T b) { return static_cast<T>(static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b)); }

template <class T>
T times(T a, T b) {
    const Wrapping<T> product = static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b);
    return static_cast<T>(product);
}

// An integer divided by zero is zero.
template <class T>
T over(T a, T b) {
    if constexpr (std::is_integral_v<T>) {
        if (b == 0) return 0;
        if (std::is_signed_v<T> && b == static_cast<T>(-1)) return minus<T>(0, a);
    }
    return static_cast<T>(a / b);
}

template <class T>
T power(T a, T b) {
    if constexpr (std::is_floating_point_v<T>) {
        return std::pow(a, b);
    } else {
        if constexpr (std::is_signed_v<T>) require(b >= 0, "an integer cannot be raised to a negative power");
        T result = 1;
        for (auto bits = static_cast<std::uint64_t>(b); bits; bits >>= 1, a = times(a, a))
            if (bits & 1) result = times(result, a);
        return result;
    }
}

// Both pass NaN on.
template <class T>
T larger(T a, T b) { return a > b || a != a ? a : b; }

template <class T>
T smaller(T a, T b) { return a < b || a != a ? a : b; }

template <class T>
bool is_equal(T a, T b) { return a == b; }

template <class T>
bool is_less(T a, T b) { return a < b; }

template <class T>
bool is_less_equal(T a, T b) { return a <= b; }

// A floating-point number that an integer type cannot hold becomes zero.
template <class To, class From>
To converted(From x) {
    if constexpr (std::is_same_v<To, bool>) {
        return x != 0;
    } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
        constexpr From end = 2 * static_cast<From>(std::numeric_limits<To>::max() / 2 + 1);
        return x >= static_cast<From>(std::numeric_limits<To>::min()) && x < end ? static_cast<To>(x) : To{0};
    } else {
        return static_cast<To>(x);
    }
}

// A negative index counts from the end.
inline size wrapped(std::int64_t index, size count) { return index < 0 ? index + count : index; }

template <class T>
void check_range(const T* x, size count, size low, size high, const char* what) {
    for (size i = 0; i < count; i++) {
        const auto value = static_cast<double>(x[i]);
        if (!(value >= static_cast<double>(low) && value <= static_cast<double>(high) && value == std::floor(value)))
            fail<std::out_of_range>(std::string(what) + " must be whole numbers from " + std::to_string(low) + " to " +
                                    std::to_string(high) + ", but one is " + std::to_string(x[i]));
    }
}

// For each output of a sliding window, how many of its taps lie in [0, end). The first window starts at `start`.
template <class T>
void count_taps(size outputs, size kernel, size stride, size dilation, size start, size end, T* counts) {
    for (size output = 0; output < outputs; output++, start += stride) {
        size count = 0;
        for (size place = start; place < start + kernel * dilation; place += dilation)
            count += place >= 0 && place < end;
        counts[output] = static_cast<T>(count);
    }
}
