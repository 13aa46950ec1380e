// Lets native_plans.py question the C++ operations. Each answer is JSON.
#include <cstdlib>
#include <sstream>

#include "native/operations/operation.hpp"

using namespace caffe_bridge;

namespace {

long allocations;

template <class Items, class Write>
void write_list(std::ostream& out, const Items& items, Write write) {
    const char* separator = "";
    out << "[";
    for (const auto& item : items) {
        out << separator;
        write(item);
        separator = ",";
    }
    out << "]";
}

void write_bytes(std::ostream& out, const void* data, std::size_t count) {
    const auto* bytes = static_cast<const unsigned char*>(data);
    write_list(out, std::vector<int>(bytes, bytes + count), [&](int byte) { out << byte; });
}

void write_fields(std::ostream& out, const Fields& fields) {
    write_list(out, fields, [&](const Field& field) {
        out << "[\"" << field.name << "\"," << static_cast<int>(field.type) << ",";
        write_bytes(out, field.data, 4 * static_cast<std::size_t>(field.count));
        out << "]";
    });
}

void write_plan(std::ostream& out, const Operation& operation, const Shapes& shapes, DataType type,
                const Buffers& buffers, int tactic) {
    const long before = allocations;
    const Launches launches = operation.launches(shapes, type, buffers, tactic);
    out << ",\"allocations\":" << allocations - before << ",\"launches\":";
    write_list(out, launches, [&](const Launch& launch) {
        out << "[\"" << launch.kernel.name << "\"," << launch.blocks << "," << launch.threads[0] << ","
            << launch.threads[1] << "," << launch.shared_bytes << ",";
        write_bytes(out, launch.arguments, launch.argument_bytes);
        out << "]";
    });
    out << ",\"workspace\":" << operation.workspace_bytes(shapes);
}

const char* kept(const std::string& answer) {
    static std::string last;
    last = answer;
    return last.c_str();
}

}  // namespace

// The library is linked with its own copy of the C++ runtime, so these see every allocation that it makes.
void* operator new(std::size_t bytes) {
    ++allocations;
    return std::malloc(bytes);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

extern "C" long allocations_so_far() { return allocations; }

extern "C" const char* kinds() {
    std::ostringstream out;
    write_list(out, operation_kinds(), [&](const OperationKind& kind) {
        out << "[\"" << kind.name << "\",";
        write_fields(out, kind.declared);
        out << "]";
    });
    return kept(out.str());
}

// `sizes` holds the number of inputs, and then each one's rank and sizes. Without `buffers`, nothing is planned.
extern "C" const char* describe(int kind, const Field* fields, int field_count, const std::int64_t* sizes,
                                DataType type, const Buffers* buffers, int tactic) {
    std::ostringstream out;
    const auto write_number = [&](auto number) { out << number; };
    try {
        Shapes shapes;
        for (auto inputs = *sizes++; inputs > 0; --inputs) {
            Shape shape;
            for (auto axes = *sizes++; axes > 0; --axes) shape.push_back(*sizes++);
            shapes.push_back(shape);
        }
        const auto create = operation_kinds().at(static_cast<std::size_t>(kind)).create;
        const auto operation = create({fields, fields + field_count});
        operation->check_sizes(shapes);
        out << "{\"fields\":";
        write_fields(out, operation->fields());
        out << ",\"output_type\":" << static_cast<int>(operation->output_type(type)) << ",\"output_shape\":";
        write_list(out, operation->output_shape(shapes), write_number);
        out << ",\"tactics\":";
        write_list(out, operation->tactics(shapes, type), write_number);
        if (buffers) write_plan(out, *operation, shapes, type, *buffers, tactic);
        out << "}";
    } catch (const Error& error) {
        return kept(std::string("{\"error\":\"") + error.what() + "\"}");
    }
    return kept(out.str());
}
