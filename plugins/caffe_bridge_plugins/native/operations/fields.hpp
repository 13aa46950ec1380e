// An operation's fields as TensorRT carries them, from an ONNX node and through a saved engine.
#pragma once
#include <limits>
#include <string>

#include "operation.hpp"

namespace caffe_bridge {

// The declared fields, converted to their declared types and owned here.
class FieldValues {
public:
    FieldValues(const Fields& declared, const Fields& received);

    // Each refuses a field with the wrong number of values.
    std::int32_t integer(const char* name) const;
    float number(const char* name, float least = -std::numeric_limits<float>::infinity()) const;
    const std::vector<std::int32_t>& integers(const char* name) const;

    Fields saved() const;

private:
    // Of the two lists, only that of the field's type is filled.
    struct Entry {
        const char* name;
        FieldType type;
        std::vector<std::int32_t> integers;
        std::vector<float> numbers;
    };

    static Entry read(const Field& declared, const Fields& received);
    const Entry& entry(const char* name) const;

    std::vector<Entry> entries_;
};

// A list of integers as messages give it, such as (6, 7).
std::string show(const std::vector<std::int32_t>& integers);

class OperationWithFields : public Operation {
public:
    explicit OperationWithFields(const FieldValues& values) : values_(values) {}
    Fields fields() const final { return values_.saved(); }

private:
    const FieldValues values_;
};

inline Field integer_field(const char* name) { return {name, FieldType::INT32, nullptr, 0}; }
inline Field number_field(const char* name) { return {name, FieldType::FLOAT32, nullptr, 0}; }

// The field of the format's version, and then these.
Fields with_format_field(const Fields& own);

// `Concrete` lists its fields in own_fields(), and is constructed from their values.
template <class Concrete>
OperationKind kind_of(const char* name) {
    const auto create = [](const Fields& received) -> std::shared_ptr<const Operation> {
        return std::make_shared<Concrete>(FieldValues(with_format_field(Concrete::own_fields()), received));
    };
    return {name, with_format_field(Concrete::own_fields()), create};
}

OperationKind l2norm_kind();
OperationKind reduction_kind();
OperationKind roi_pooling_kind();
OperationKind ps_roi_pooling_kind();
OperationKind select_boxes_kind();

}  // namespace caffe_bridge
