// The TensorRT libraries that this process has loaded. We link to none, so each is found and asked for its version.
#pragma once
#include <dlfcn.h>
#include <link.h>

#include <memory>
#include <string>
#include <vector>

#include "tensorrt_abi.hpp"

namespace caffe_bridge::native {

// A library stays loaded while one of these refers to it.
using Library = std::shared_ptr<void>;

inline Library already_loaded(const char* path) {
    void* handle = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    return handle ? Library(handle, dlclose) : nullptr;
}

// Calls one of an object's virtual methods by its number.
template <class Result, class... Arguments>
Result call_slot(void* object, int slot, Arguments... arguments) {
    using Method = Result (*)(void*, Arguments...);
    const Method* table = *static_cast<const Method* const*>(object);
    return table[slot](object, arguments...);
}

// TensorRT, its lean runtime or TensorRT-RTX.
class Runtime {
public:
    Runtime(std::string path, bool is_rtx) : path_(std::move(path)), library_(already_loaded(path_.c_str())) {
        const int major = ask<int32_t>("getInferLibMajorVersion");
        const int minor = ask<int32_t>("getInferLibMinorVersion");
        if (is_rtx) {
            if (major == 1 && minor >= 7) slots_ = &nvinfer1::SLOTS_OF_11;
        } else if (major == 10 && minor >= 3) {
            slots_ = &nvinfer1::SLOTS_OF_10;
        } else if (major == 11) {
            slots_ = &nvinfer1::SLOTS_OF_11;
        }
    }

    const std::string& path() const { return path_; }

    // A call through the wrong slot would crash, so an unknown version's registry and logger are never touched.
    bool is_known() const { return slots_ != nullptr; }

    // False if there is no logger to take the message: TensorRT has one only while a builder or a runtime lives.
    bool log_error(const char* message) const {
        void* logger = is_known() ? ask<void*>("getLogger") : nullptr;
        if (logger) call_slot<void>(logger, slots_->log, nvinfer1::Severity::ERROR, message);
        return logger != nullptr;
    }

    // The remaining methods work on the global registry, and need a known version.
    std::vector<nvinfer1::IPluginCreatorInterface*> creators() const {
        int32_t count = 0;
        using List = nvinfer1::IPluginCreatorInterface* const*;
        const List first = call_slot<List>(registry(), slots_->all_creators, &count);
        return {first, first + count};
    }

    bool add(nvinfer1::IPluginCreatorInterface* creator, const char* name_space) const {
        return call_slot<bool>(registry(), slots_->register_creator, creator, name_space);
    }

    bool remove(nvinfer1::IPluginCreatorInterface* creator) const {
        return call_slot<bool>(registry(), slots_->deregister_creator, creator);
    }

private:
    // What an exported function returns, or zero if the library has no such function.
    template <class Result>
    Result ask(const char* name) const {
        void* function = library_ ? dlsym(library_.get(), name) : nullptr;
        return function ? reinterpret_cast<Result (*)()>(function)() : Result{};
    }

    void* registry() const { return ask<void*>("getPluginRegistry"); }

    std::string path_;
    Library library_;
    const nvinfer1::Slots* slots_ = nullptr;
};

inline std::vector<std::string> loaded_paths() {
    std::vector<std::string> paths;
    const auto collect = [](dl_phdr_info* library, size_t, void* collected) {
        static_cast<std::vector<std::string>*>(collected)->emplace_back(library->dlpi_name);
        return 0;
    };
    dl_iterate_phdr(collect, &paths);
    return paths;
}

inline std::vector<Runtime> loaded_runtimes() {
    std::vector<Runtime> runtimes;
    for (const std::string& path : loaded_paths()) {
        const std::string file = path.substr(path.rfind('/') + 1);
        const std::string stem = file.substr(0, file.find(".so"));
        const bool is_rtx = stem == "libtensorrt_rtx";
        if (is_rtx || stem == "libnvinfer" || stem == "libnvinfer_lean") runtimes.emplace_back(path, is_rtx);
    }
    return runtimes;
}

}  // namespace caffe_bridge::native
