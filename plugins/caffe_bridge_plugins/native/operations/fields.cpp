#include "fields.hpp"

#include <algorithm>
#include <cmath>

#include "planning.hpp"

namespace caffe_bridge {
namespace {

// As in identity.py.
constexpr const char* FORMAT_FIELD = "format_version";
constexpr int FORMAT_VERSION = 1;
// Up to here, a double rounds to a finite float.
constexpr double FLOAT32_MAX = 3.4028235e38;

// A saved engine need not keep its fields aligned.
template <class T>
T value_at(const Field& field, int index) {
    T value;
    const std::size_t offset = sizeof value * static_cast<std::size_t>(index);
    std::memcpy(&value, static_cast<const char*>(field.data) + offset, sizeof value);
    return value;
}

bool holds_floats(const Field& field) { return field.type == FieldType::FLOAT32 || field.type == FieldType::FLOAT64; }

int64 wide_integer_at(const Field& field, int index) {
    if (field.type == FieldType::INT8) return value_at<std::int8_t>(field, index);
    if (field.type == FieldType::INT16) return value_at<std::int16_t>(field, index);
    if (field.type == FieldType::INT32) return value_at<std::int32_t>(field, index);
    return value_at<std::int64_t>(field, index);
}

std::int32_t integer_at(const Field& field, int index) {
    const int64 wide = wide_integer_at(field, index);
    const auto narrow = static_cast<std::int32_t>(wide);
    if (narrow != wide) refuse("the field %s must hold 32-bit integers, not %lld", field.name, wide);
    return narrow;
}

float number_at(const Field& field, int index) {
    if (!holds_floats(field)) return static_cast<float>(wide_integer_at(field, index));
    const bool is_double = field.type == FieldType::FLOAT64;
    const double wide = is_double ? value_at<double>(field, index) : value_at<float>(field, index);
    if (!(std::abs(wide) <= FLOAT32_MAX || std::isinf(wide)))
        refuse("%s must be a float32 number, not %g", field.name, wide);
    return static_cast<float>(wide);
}

void require_one_value(const char* name, std::size_t count) {
    if (count != 1) refuse("the field %s must hold one value, not %zu", name, count);
}

}  // namespace

FieldValues::FieldValues(const Fields& declared, const Fields& received) {
    // The version comes first, since a newer format explains any other surprise.
    entries_.push_back(read(declared.front(), received));
    const int version = integer(FORMAT_FIELD);
    if (version > FORMAT_VERSION)
        refuse("its fields are in format %d, but this caffe-bridge reads up to %d; upgrade caffe-bridge", version,
               FORMAT_VERSION);
    if (version < 1) refuse("%s must be 1 or more, not %d", FORMAT_FIELD, version);
    for (std::size_t index = 1; index < declared.size(); ++index) entries_.push_back(read(declared[index], received));
}

FieldValues::Entry FieldValues::read(const Field& declared, const Fields& received) {
    const auto is_named = [&](const Field& field) { return field.name && std::strcmp(field.name, declared.name) == 0; };
    const auto field = std::find_if(received.rbegin(), received.rend(), is_named);
    if (field == received.rend()) refuse("the field %s is missing; convert the model again", declared.name);

    const bool wants_floats = holds_floats(declared);
    if (field->type == FieldType::OTHER || (holds_floats(*field) && !wants_floats))
        refuse("the field %s must hold %s", declared.name, wants_floats ? "numbers" : "integers");
    if (field->count < 0 || (field->count > 0 && !field->data))
        refuse("the field %s has a length of %d but no values", declared.name, field->count);

    Entry entry = {declared.name, declared.type, {}, {}};
    for (int index = 0; index < field->count; ++index) {
        if (wants_floats) entry.numbers.push_back(number_at(*field, index));
        else entry.integers.push_back(integer_at(*field, index));
    }
    return entry;
}

const FieldValues::Entry& FieldValues::entry(const char* name) const {
    for (const Entry& entry : entries_)
        if (std::strcmp(entry.name, name) == 0) return entry;
    refuse("the field %s is not declared", name);
}

const std::vector<std::int32_t>& FieldValues::integers(const char* name) const { return entry(name).integers; }

std::int32_t FieldValues::integer(const char* name) const {
    require_one_value(name, integers(name).size());
    return integers(name).front();
}

float FieldValues::number(const char* name, float least) const {
    const std::vector<float>& numbers = entry(name).numbers;
    require_one_value(name, numbers.size());
    if (numbers.front() < least) refuse("%s must be %g or more, not %g", name, least, numbers.front());
    return numbers.front();
}

Fields FieldValues::saved() const {
    Fields fields;
    for (const Entry& entry : entries_) {
        const auto add = [&](const auto& values) {
            fields.push_back({entry.name, entry.type, values.data(), static_cast<std::int32_t>(values.size())});
        };
        if (entry.type == FieldType::FLOAT32) add(entry.numbers);
        else add(entry.integers);
    }
    return fields;
}

std::string show(const std::vector<std::int32_t>& integers) {
    std::string text;
    for (const std::int32_t integer : integers) {
        if (!text.empty()) text += ", ";
        text += std::to_string(integer);
    }
    return "(" + text + ")";
}

Fields with_format_field(const Fields& own) {
    Fields fields = {integer_field(FORMAT_FIELD)};
    for (const Field& field : own) fields.push_back(field);
    return fields;
}

}  // namespace caffe_bridge
