// What the test programs share. Inputs come from stdin and outputs go to stdout, as raw bytes, call by call.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <new>

namespace driver {

inline thread_local long allocations = 0;

// Exactly as large as it must be, so that a sanitizer sees any access beside it, and not aligned to a vector.
struct Array {
    Array(std::size_t count, std::size_t element, bool is_output) : bytes(count), shift(element), output(is_output) {
        memory = static_cast<char*>(std::malloc(shift + bytes));
        std::memset(memory, 0x7B, shift + bytes);
        if (!output && std::fread(memory + shift, 1, bytes, stdin) != bytes) std::abort();
    }
    Array(const Array&) = delete;
    ~Array() {
        if (output) std::fwrite(memory + shift, 1, bytes, stdout);
        std::free(memory);
    }
    template <class T>
    operator T*() const { return reinterpret_cast<T*>(memory + shift); }

    char* memory;
    std::size_t bytes, shift;
    bool output;
};

// Tells stderr of an exception or an allocation in a call.
inline void watch(int number, void (*call)()) {
    try {
        call();
        if (allocations) std::fprintf(stderr, "%d allocated\n", number);
    } catch (const std::exception& error) {
        std::fprintf(stderr, "%d %s\n", number, error.what());
    }
}

}  // namespace driver

#define DRIVER_NOINLINE __attribute__((noinline))
DRIVER_NOINLINE void* operator new(std::size_t bytes) { return driver::allocations++, std::malloc(bytes); }
DRIVER_NOINLINE void operator delete(void* memory) noexcept { std::free(memory); }
DRIVER_NOINLINE void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

// Scratch memory starts as NaN, so that reading what was never written shows.
DRIVER_NOINLINE void* operator new[](std::size_t bytes, std::align_val_t alignment) {
    driver::allocations++;
    void* memory = std::aligned_alloc(static_cast<std::size_t>(alignment), bytes);
    return std::memset(memory, 0xFF, bytes < (1u << 22) ? bytes : 1u << 22);
}
DRIVER_NOINLINE void operator delete[](void* memory, std::align_val_t) noexcept { std::free(memory); }
