// What every model needs: sizes, errors and scratch memory.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <memory>
#include <stdexcept>
#include <string>

using size = std::ptrdiff_t;

// A size that is known when the header is written.
template <size N>
struct Fixed {
    constexpr operator size() const { return N; }
};

constexpr size divide_up(size n, size divisor) { return (n + divisor - 1) / divisor; }
constexpr size round_up(size n, size multiple) { return divide_up(n, multiple) * multiple; }

template <class Error = std::invalid_argument>
[[noreturn]] void fail(const std::string& message) {
#ifdef __cpp_exceptions
    throw Error(message);
#else
    std::fprintf(stderr, "%s\n", message.c_str());
    std::abort();
#endif
}

inline void require(bool holds, const char* message) {
    if (!holds) fail(message);
}

// A size from the caller. The limit catches a negative number that was converted on the way.
inline size checked(std::size_t n) {
    require(n <= std::size_t{1} << 40, "a size is negative or larger than 2^40");
    return static_cast<size>(n);
}

// Aligned memory for the values between steps. Nothing in it outlives a call, so a copy only gets as much room.
class Scratch {
public:
    Scratch() = default;
    Scratch(const Scratch& other) { reserve(other.bytes_); }
    Scratch& operator=(const Scratch& other) {
        reserve(other.bytes_);
        return *this;
    }

    // Byte counts are doubles, so that a product of open sizes cannot overflow.
    void reserve(double bytes) {
        if (bytes <= bytes_) return;
        if (bytes > 1e14) fail<std::length_error>("these sizes need more than 100 TB of scratch memory");
        lines_.reset(new Line[static_cast<std::size_t>(bytes) / sizeof(Line) + 1]);
        bytes_ = bytes;
    }

    void expect(double bytes) const {
        if (bytes > bytes_) fail<std::length_error>("these sizes need more scratch memory: call reserve with them first");
    }

    // How many events of so many bytes fit, but at most `most`.
    size fitting(double bytes, size most) const {
        return bytes * static_cast<double>(most) <= bytes_ ? most : static_cast<size>(bytes_ / bytes);
    }

    template <class T>
    T* at(size offset) {
        return static_cast<T*>(static_cast<void*>(reinterpret_cast<unsigned char*>(lines_.get()) + offset));
    }

private:
    struct alignas(64) Line {
        unsigned char bytes[64];
    };
    std::unique_ptr<Line[]> lines_;
    double bytes_ = -1;
};
