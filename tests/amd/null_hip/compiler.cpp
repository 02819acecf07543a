// Debian's MIOpen builds each kernel by starting clang. No kernel runs here, so any file will do for the result.
#include <dlfcn.h>

#include <cstdio>
#include <regex>
#include <string>

extern "C" FILE *popen(const char *command, const char *mode) {
    static const std::regex clang(R"(/\S*/clang\S*)");
    std::string stand_in = R"(sh -c 'for word; do [ "$$last" != -o ] || echo >"$$word"; last=$$word; done' clang)";
    auto real = (decltype(&popen))dlsym(RTLD_NEXT, "popen");
    return real(std::regex_replace(command, clang, stand_in).c_str(), mode);
}
