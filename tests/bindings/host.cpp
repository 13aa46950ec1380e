// Calls a plugin through its C++ interface, as TensorRT's builder and runtime do. host.py drives these functions.
#include <algorithm>
#include <cstring>
#include <deque>

#include "tensorrt_abi.hpp"

using namespace nvinfer1;

// Every size is known here, so an expression is just its value. The bindings ask it for its dynamic type.
struct nvinfer1::Expression {
    explicit Expression(int64_t number) : value(number) {}
    virtual ~Expression() = default;
    int64_t value;
};

namespace {

class Evaluator : public ExpressionMaker {
public:
    const Expression* constant(int64_t number) override { return &made_.emplace_back(number); }

    const Expression* combine(Arithmetic how, const Expression& first, const Expression& second) override {
        return constant(how == Arithmetic::PRODUCT ? first.value * second.value : std::min(first.value, second.value));
    }

private:
    std::deque<Expression> made_;
};

// An ExpressionBuilder, or the resources of an execution context, that has a dynamic type.
struct Polymorphic {
    virtual ~Polymorphic() = default;
    void* implementation = nullptr;
};

IPluginV3OneCore& core(IPluginV3* plugin) {
    return *static_cast<IPluginV3OneCore*>(plugin->capability(Capability::CORE));
}

IPluginV3OneBuild& build(IPluginV3* plugin) {
    return *static_cast<IPluginV3OneBuild*>(plugin->capability(Capability::BUILD));
}

IPluginV3OneRuntime& runtime(IPluginV3* plugin) {
    return *static_cast<IPluginV3OneRuntime*>(plugin->capability(Capability::RUNTIME));
}

}  // namespace

extern "C" {

IPluginCreatorV3One* find_creator(void* registry, int major_version, const char* name, const char* name_space) {
    using AllCreators = IPluginCreatorInterface* const* (*)(void*, int32_t*);
    const Slots slots = major_version == 10 ? SLOTS_OF_10 : SLOTS_OF_11;
    const auto all_creators = (*static_cast<AllCreators**>(registry))[slots.all_creators];
    int32_t count = 0;
    IPluginCreatorInterface* const* creators = all_creators(registry, &count);
    for (int32_t index = 0; index < count; ++index) {
        if (strcmp(creators[index]->interface().kind, CREATOR_KIND)) continue;
        auto* creator = static_cast<IPluginCreatorV3One*>(creators[index]);
        if (!strcmp(creator->name(), name) && !strcmp(creator->name_space(), name_space)) return creator;
    }
    return nullptr;
}

const FieldList* declared_fields(IPluginCreatorV3One* creator) { return creator->declared_fields(); }

IPluginV3* create(IPluginCreatorV3One* creator, const FieldList* fields, Phase phase) {
    return creator->create("layer", fields, phase);
}

IPluginV3* clone_plugin(IPluginV3* plugin) { return plugin->clone(); }
void delete_plugin(IPluginV3* plugin) { delete plugin; }
const char* plugin_name(IPluginV3* plugin) { return core(plugin).name(); }
const char* plugin_version(IPluginV3* plugin) { return core(plugin).version(); }
const char* plugin_namespace(IPluginV3* plugin) { return core(plugin).name_space(); }
const char* timing_cache_id(IPluginV3* plugin) { return build(plugin).timing_cache_id(); }
int count_outputs(IPluginV3* plugin) { return build(plugin).count_outputs(); }

// Fills in the output's type and shape.
int describe_output(IPluginV3* plugin, const Tensor* inputs, int count, Tensor* output) {
    constexpr int MOST_INPUTS = 4;
    ElementType types[MOST_INPUTS];
    SymbolicDims shapes[MOST_INPUTS];
    Evaluator evaluator;
    for (int input = 0; input < count; ++input) {
        types[input] = inputs[input].type;
        shapes[input].rank = inputs[input].dims.rank;
        for (int axis = 0; axis < shapes[input].rank; ++axis) {
            shapes[input].sizes[axis] = evaluator.constant(inputs[input].dims.sizes[axis]);
        }
    }
    if (const int status = build(plugin).output_types(&output->type, 1, types, count)) return status;

    Polymorphic builder;
    builder.implementation = static_cast<ExpressionMaker*>(&evaluator);
    auto& as_builder = *static_cast<ExpressionBuilder*>(static_cast<void*>(&builder));
    SymbolicDims shape;
    if (const int status = build(plugin).output_shapes(shapes, count, nullptr, 0, &shape, 1, as_builder)) return status;
    output->dims.rank = shape.rank;
    for (int axis = 0; axis < shape.rank; ++axis) output->dims.sizes[axis] = shape.sizes[axis]->value;
    return SUCCESS;
}

// In these, `tensors` holds `count` inputs and then the output.
int supports(IPluginV3* plugin, const TensorRange* tensors, int count, int position) {
    return build(plugin).supports(position, tensors, count, 1);
}

int configure(IPluginV3* plugin, const TensorRange* tensors, int count) {
    return build(plugin).configure(tensors, count, tensors + count, 1);
}

size_t workspace_bytes(IPluginV3* plugin, const TensorRange* tensors, int count) {
    return build(plugin).workspace_bytes(tensors, count, tensors + count, 1);
}

int on_shape_change(IPluginV3* plugin, const Tensor* tensors, int count) {
    return runtime(plugin).on_shape_change(tensors, count, tensors + count, 1);
}

int enqueue(IPluginV3* plugin, const Tensor* tensors, int count, void* const* addresses, void* workspace, void* stream) {
    return runtime(plugin).enqueue(tensors, tensors + count, addresses, addresses + count, workspace, stream);
}

int count_tactics(IPluginV3* plugin) { return build(plugin).count_tactics(); }
int list_tactics(IPluginV3* plugin, int32_t* tactics, int count) { return build(plugin).list_tactics(tactics, count); }
int set_tactic(IPluginV3* plugin, int tactic) { return runtime(plugin).set_tactic(tactic); }
const FieldList* fields_to_save(IPluginV3* plugin) { return runtime(plugin).fields_to_save(); }

IPluginV3* attach_to_context(IPluginV3* plugin) {
    static Polymorphic resources;
    return runtime(plugin).attach_to_context(&resources);
}
}
