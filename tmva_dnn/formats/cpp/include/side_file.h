// Weights in a file beside the header. Each path is read and checked once, and then shared by all sessions.
#include <map>
#include <mutex>

#include "base.h"

inline std::uint32_t crc32_of(const void* data, std::size_t count) {
    std::uint32_t table[256], crc = 0xFFFFFFFF;
    for (std::uint32_t byte = 0; byte < 256; byte++) {
        table[byte] = byte;
        for (int bit = 0; bit < 8; bit++) table[byte] = (table[byte] >> 1) ^ (table[byte] & 1 ? 0xEDB88320 : 0);
    }
    const auto* bytes = static_cast<const unsigned char*>(data);
    for (std::size_t i = 0; i < count; i++) crc = table[(crc ^ bytes[i]) & 0xFF] ^ (crc >> 8);
    return ~crc;
}

inline std::string beside(const std::string& path, const char* name) {
    return path.substr(0, path.find_last_of('/') + 1) + name;
}

// The file holds the bytes of a Weights and nothing else.
template <class Weights>
const Weights& read_weights(const std::string& path, std::uint32_t checksum) {
    struct Closer {
        void operator()(std::FILE* file) const { std::fclose(file); }
    };
    static std::mutex mutex;
    static std::map<std::string, std::unique_ptr<Weights>> known;
    const std::lock_guard<std::mutex> lock(mutex);
    if (const auto found = known.find(path); found != known.end()) return *found->second;

    const auto refuse = [&](const char* why) { fail<std::runtime_error>("the weight file " + path + why); };
    const std::unique_ptr<std::FILE, Closer> file(std::fopen(path.c_str(), "rb"));
    if (!file) refuse(" cannot be opened; pass its path to the Session's constructor");
    std::unique_ptr<Weights> weights(new Weights);
    if (std::fread(weights.get(), sizeof(Weights), 1, file.get()) != 1 || std::fgetc(file.get()) != EOF)
        refuse(" has the wrong size: it is cut short, or belongs to another header");
    if (crc32_of(weights.get(), sizeof(Weights)) != checksum)
        refuse(" has the wrong checksum: it is damaged, or belongs to another header");
    return *(known[path] = std::move(weights));
}
