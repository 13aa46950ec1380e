// What the host is asked to do. hosting.py writes it to standard input, an instruction a line.
#pragma once
#include <fstream>
#include <iostream>
#include <iterator>
#include <sstream>
#include <string>
#include <vector>

#include "double.hpp"
#include "tensorrt_abi.hpp"

namespace trt = nvinfer1;

using Bytes = std::vector<char>;

struct OwnedField {
    std::string name;
    trt::FieldType type;
    int32_t count;
    Bytes values;
};

struct Input {
    trt::Tensor tensor;
    Bytes values;
};

struct Case {
    std::string plugin;
    // A libnvinfer to load after the library, if any.
    std::string runtime;
    std::vector<OwnedField> fields;
    std::vector<Input> inputs;
    // Tactics to run beside the default and those that the plugin offers.
    std::vector<int32_t> further_tactics;
    // How many execution contexts run each tactic.
    int contexts = 1;
    // How many bytes each input lies off a vector's alignment.
    int shift = 0;
    // Whether a CUDA context is current while the execution contexts are made.
    bool has_context = true;
};

inline Bytes read_file(const std::string& path) {
    std::ifstream file(path, std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
}

template <class T>
T next(std::istream& words) {
    T value = {};
    words >> value;
    return value;
}

inline OwnedField read_field(std::istream& words) {
    return {next<std::string>(words), trt::FieldType(next<int>(words)), next<int32_t>(words),
            read_file(next<std::string>(words))};
}

inline Input read_input(std::istream& words) {
    Input input = {};
    input.tensor.type = trt::ElementType(next<int>(words));
    input.values = read_file(next<std::string>(words));
    trt::Dims& dims = input.tensor.dims;
    for (int64_t size; words >> size;) dims.sizes[dims.rank++] = size;
    return input;
}

// The instructions for the driver's double take effect as they are read.
inline Case read_case() {
    Case result;
    for (std::string line; std::getline(std::cin, line);) {
        std::istringstream words(line);
        const auto instruction = next<std::string>(words);
        if (instruction == "plugin") words >> result.plugin;
        if (instruction == "runtime") std::getline(words >> std::ws, result.runtime);
        if (instruction == "field") result.fields.push_back(read_field(words));
        if (instruction == "input") result.inputs.push_back(read_input(words));
        if (instruction == "tactic") result.further_tactics.push_back(next<int32_t>(words));
        if (instruction == "contexts") words >> result.contexts;
        if (instruction == "shift") words >> result.shift;
        if (instruction == "no_context") result.has_context = false;
        if (instruction == "architecture") {
            const int architecture = next<int>(words);
            double_set_capability(architecture / 10, architecture % 10);
        }
        if (instruction == "fail") {
            const auto function = next<std::string>(words);
            double_fail(function.c_str(), next<int>(words));
        }
    }
    return result;
}
