// Between TensorRT's types and the operations' own. What TensorRT hands over is checked here, before it is read.
#pragma once
#include <cstdio>
#include <optional>
#include <string>
#include <vector>

#include "operations/operation.hpp"
#include "tensorrt_abi.hpp"

namespace caffe_bridge::native {

namespace trt = nvinfer1;

inline std::optional<DataType> known_type(trt::ElementType type) {
    switch (type) {
        case trt::ElementType::FLOAT32: return DataType::FLOAT32;
        case trt::ElementType::FLOAT16: return DataType::FLOAT16;
        case trt::ElementType::INT32: return DataType::INT32;
    }
    return std::nullopt;
}

inline trt::ElementType element_type(DataType type) {
    if (type == DataType::FLOAT32) return trt::ElementType::FLOAT32;
    if (type == DataType::FLOAT16) return trt::ElementType::FLOAT16;
    return trt::ElementType::INT32;
}

inline void check_rank(int32_t rank) {
    if (rank < 0 || rank > trt::MOST_AXES) throw Error("TensorRT does not know the rank of an input");
}

inline Shape shape_of(const trt::Dims& dims) {
    check_rank(dims.rank);
    Shape shape;
    for (int axis = 0; axis < dims.rank; ++axis) shape.push_back(dims.sizes[axis]);
    return shape;
}

inline AbstractShape shape_of(const trt::SymbolicDims& dims) {
    check_rank(dims.rank);
    AbstractShape shape;
    for (int axis = 0; axis < dims.rank; ++axis) {
        Size size;
        size.expression = dims.sizes[axis];
        shape.push_back(size);
    }
    return shape;
}

inline Shapes shapes_of(const trt::Tensor* tensors, int count) {
    Shapes shapes;
    for (int index = 0; index < count; ++index) shapes.push_back(shape_of(tensors[index].dims));
    return shapes;
}

// The shapes at one point of the ranges, such as &TensorRange::most.
inline Shapes shapes_of(const trt::TensorRange* ranges, int count, trt::Dims trt::TensorRange::*point) {
    Shapes shapes;
    for (int index = 0; index < count; ++index) shapes.push_back(shape_of(ranges[index].*point));
    return shapes;
}

// Shape arithmetic on TensorRT's expressions.
class Expressions final : public Arithmetic {
public:
    explicit Expressions(trt::ExpressionBuilder& builder) : maker_(*builder.maker) {}

    Size constant(int64_t number) override { return size_of(maker_.constant(number)); }
    Size product(Size first, Size second) override { return combine(trt::Arithmetic::PRODUCT, first, second); }
    Size least(Size first, Size second) override { return combine(trt::Arithmetic::LEAST, first, second); }

    static const trt::Expression* expression_of(Size size) {
        return static_cast<const trt::Expression*>(size.expression);
    }

private:
    static Size size_of(const trt::Expression* expression) {
        if (!expression) throw Error("TensorRT cannot express a size of the output");
        Size size;
        size.expression = expression;
        return size;
    }

    Size combine(trt::Arithmetic how, Size first, Size second) {
        return size_of(maker_.combine(how, *expression_of(first), *expression_of(second)));
    }

    trt::ExpressionMaker& maker_;
};

inline FieldType field_type(trt::FieldType type) {
    switch (type) {
        case trt::FieldType::FLOAT32: return FieldType::FLOAT32;
        case trt::FieldType::FLOAT64: return FieldType::FLOAT64;
        case trt::FieldType::INT8: return FieldType::INT8;
        case trt::FieldType::INT16: return FieldType::INT16;
        case trt::FieldType::INT32: return FieldType::INT32;
        case trt::FieldType::INT64: return FieldType::INT64;
    }
    return FieldType::OTHER;
}

inline Fields fields_of(const trt::FieldList* list) {
    Fields fields;
    if (!list || !list->fields) return fields;
    for (int index = 0; index < list->count; ++index) {
        const trt::Field& field = list->fields[index];
        if (!field.name) continue;
        // A parser may list a field that the node lacks, with nothing behind it.
        if (field.count < 0 || (field.count > 0 && !field.values)) continue;
        fields.push_back({field.name, field_type(field.type), field.values, field.count});
    }
    return fields;
}

// Our own fields as TensorRT lists them. It points to their names and values, and owns neither.
class ListedFields {
public:
    explicit ListedFields(const Fields& fields) {
        for (const Field& field : fields) {
            const auto type = field.type == FieldType::FLOAT32 ? trt::FieldType::FLOAT32 : trt::FieldType::INT32;
            fields_.push_back({field.name, field.data, type, field.count});
        }
        list_ = {int32_t(fields_.size()), fields_.data()};
    }
    ListedFields(const ListedFields&) = delete;

    const trt::FieldList* list() const { return &list_; }

private:
    std::vector<trt::Field> fields_;
    trt::FieldList list_;
};

// Such as "pooled_shape=6,7 spatial_scale=0.0625". Nine digits tell any two float32 values apart.
inline std::string text_of(const Fields& fields) {
    std::string text;
    for (const Field& field : fields) {
        text += (text.empty() ? "" : " ") + std::string(field.name) + "=";
        for (int index = 0; index < field.count; ++index) {
            char value[32];
            if (field.type == FieldType::FLOAT32)
                snprintf(value, sizeof value, "%.9g", static_cast<const float*>(field.data)[index]);
            else
                snprintf(value, sizeof value, "%d", static_cast<const int32_t*>(field.data)[index]);
            text += (index ? "," : "") + std::string(value);
        }
    }
    return text;
}

}  // namespace caffe_bridge::native
