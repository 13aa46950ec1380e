// Errors go to TensorRT's logger, and no exception reaches TensorRT.
#pragma once
#include <cstdio>
#include <exception>
#include <string>

#include "generated.hpp"
#include "runtimes.hpp"

namespace caffe_bridge::native {

inline bool log_through_tensorrt(const std::string& message) {
    for (const Runtime& runtime : loaded_runtimes())
        if (runtime.log_error(message.c_str())) return true;
    return false;
}

inline void print_error(const char* subject, const char* cause) noexcept {
    fprintf(stderr, "%s::%s: %s\n", NAMESPACE, subject, cause);
}

// The subject is a plugin's name, since TensorRT does not say whose error it logs.
inline void log_error(const char* subject, const char* cause) noexcept {
    try {
        if (log_through_tensorrt(std::string(NAMESPACE) + "::" + subject + ": " + cause)) return;
    } catch (...) {
        // Memory has run out, or the logger has thrown. Printing needs neither.
    }
    print_error(subject, cause);
}

// The work's result, or `failure` once its exception has been logged.
template <class Result, class Work>
Result guarded(const char* subject, Result failure, Work work) noexcept {
    try {
        return work();
    } catch (const std::exception& error) {
        log_error(subject, error.what());
        return failure;
    }
}

}  // namespace caffe_bridge::native
