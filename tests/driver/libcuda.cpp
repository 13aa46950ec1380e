// A test double of the CUDA driver, over the CPU emulator, for pycuda, cuda-bindings and the native library to call.
//
// It has two GPUs, whose memory is the host's. It is strict where a real driver may be lucky: work waits on its
// stream until something synchronises with it, and kernels and copies may touch only live allocations.
#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "runtime.h"

namespace {

enum Status {
    OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_DEVICE = 101, INVALID_IMAGE = 200, INVALID_CONTEXT = 201,
    NO_BINARY_FOR_GPU = 209, INVALID_HANDLE = 400, NOT_FOUND = 500, ILLEGAL_ADDRESS = 700, NOT_SUPPORTED = 801,
    CAPTURE_UNSUPPORTED = 900,
};
constexpr int GPUS = 2, DEFAULT_SHARED = 48 * 1024, MOST_SHARED = 227 * 1024;
constexpr int USUAL_ARCHITECTURE = 90, USUAL_DRIVER_VERSION = 13000;

using Address = uintptr_t;
using Work = std::vector<std::function<void()>>;
struct Context { int device, retained; unsigned long long id; };
struct Stream { std::deque<std::function<void()>> queue; size_t queued = 0, done = 0; Work* capture = nullptr; };
// An event is a place in a stream's queue.
struct Event { std::shared_ptr<Stream> stream; size_t place = 0; };
struct Module { std::string image; Context* context; };
struct Function { std::string name; Context* context; unsigned long long context_id; int shared_limit; };
struct Allocation { size_t size; int device; };

std::recursive_mutex mutex;
Context contexts[GPUS] = {{0, 0, 0}, {1, 0, 0}};
thread_local std::vector<Context*> context_stack;
std::map<Address, Allocation> on_device;
std::map<Address, size_t> pinned;
const auto default_stream = std::make_shared<Stream>();
std::map<void*, std::shared_ptr<Stream>> streams;
// As in a driver, these are freed with the process if nobody unloads them.
std::list<Module> modules;
std::list<Function> functions;
std::map<std::string, int> failures;
std::string calls, taken_calls;
unsigned long long last_context_id;
int live_events, captures;
bool has_faulted;
int architecture = USUAL_ARCHITECTURE, driver_version = USUAL_DRIVER_VERSION;
thread_local int calls_in_progress;

Context* current() { return context_stack.empty() ? nullptr : context_stack.back(); }

// Handles 0 to 2 are the default streams.
std::shared_ptr<Stream> stream_of(void* handle) {
    if (Address(handle) <= 2) return default_stream;
    return streams.count(handle) ? streams[handle] : nullptr;
}

int run_until(Stream& stream, size_t place) {
    while (stream.done < place) {
        const auto work = std::move(stream.queue.front());
        stream.queue.pop_front();
        work();
        ++stream.done;
    }
    return has_faulted ? ILLEGAL_ADDRESS : OK;
}

int run_everything() {
    for (auto& [handle, stream] : streams) run_until(*stream, stream->queued);
    return run_until(*default_stream, default_stream->queued);
}

int put_on(void* handle, std::function<void()> work) {
    const auto stream = stream_of(handle);
    if (!stream) return INVALID_HANDLE;
    if (stream->capture) {
        stream->capture->push_back(work);
    } else {
        stream->queue.push_back(work);
        ++stream->queued;
    }
    return OK;
}

const Allocation* allocation_at(Address address, size_t size = 1) {
    auto found = on_device.upper_bound(address);
    if (found == on_device.begin()) return nullptr;
    --found;
    return address + size <= found->first + found->second.size ? &found->second : nullptr;
}

bool is_pinned(const void* pointer, size_t size) {
    auto found = pinned.upper_bound(Address(pointer));
    return found != pinned.begin() && (--found, Address(pointer) + size <= found->first + found->second);
}

int allocate(Address* address, size_t size) {
    if (!size) return INVALID_VALUE;
    if (size > size_t(1) << 32) return OUT_OF_MEMORY;
    *address = Address(aligned_alloc(256, size + 256 - size % 256));
    memset((void*)*address, 0xff, size);
    on_device[*address] = {size, current()->device};
    emulator_declare(*address, size);
    return OK;
}

int release(Address address) {
    if (!on_device.erase(address)) return INVALID_VALUE;
    emulator_forget(address);
    free((void*)address);
    return OK;
}

// An ELF file ends with one of its two tables.
size_t elf_size(const char* image) {
    const auto field = [&](int at, int bytes) {
        size_t value = 0;
        memcpy(&value, image + at, bytes);
        return value;
    };
    return std::max(field(32, 8) + field(54, 2) * field(56, 2), field(40, 8) + field(58, 2) * field(60, 2));
}

// A cubin's ELF flags hold its architecture: in their first byte, or in their second from ABI version 8 on.
bool suits_the_gpu(const char* image) {
    constexpr int ABI_VERSION_AT = 8, FLAGS_AT = 48;
    const int built_for = (unsigned char)image[image[ABI_VERSION_AT] < 8 ? FLAGS_AT : FLAGS_AT + 1];
    return built_for / 10 == architecture / 10 && built_for <= architecture;
}

// Holds the lock for one call of the driver.
struct Call {
    std::lock_guard<std::recursive_mutex> guard{mutex};
    Call() { ++calls_in_progress; }
    ~Call() { --calls_in_progress; }
};

int enter(const char* function) {
    calls += std::string("\n") + function;
    return failures.count(function) ? failures[function] : OK;
}

}  // namespace

#define ENTER \
    const Call call; \
    if (const int failure = enter(__func__)) return failure
#define IN_CONTEXT ENTER; if (!current()) return INVALID_CONTEXT
#define NOT_IN_CAPTURE IN_CONTEXT; if (captures) return CAPTURE_UNSUPPORTED

extern "C" {

// For the tests.
const char* double_take_calls() {
    std::lock_guard<std::recursive_mutex> guard(mutex);
    taken_calls = std::move(calls);
    calls.clear();
    return taken_calls.c_str();
}
void double_fail(const char* function, int status) { failures[function] = status; }
void double_set_capability(int major, int minor) { architecture = 10 * major + minor; }
void double_set_driver_version(int version) { driver_version = version; }
void double_recover() {
    failures.clear();
    has_faulted = false;
    architecture = USUAL_ARCHITECTURE;
    driver_version = USUAL_DRIVER_VERSION;
}
// Tells the driver's own use of the heap from its caller's.
bool double_is_in_call() { return calls_in_progress > 0; }
int double_live_objects() { return on_device.size() + pinned.size() + streams.size() + live_events; }
int double_context_depth() { return context_stack.size(); }

int cuGetProcAddress_v2(const char* name, void** function, int, uint64_t, int* found) {
    static void* self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    *function = dlsym(self, (std::string(name) + "_v2").c_str());
    if (!*function) *function = dlsym(self, name);
    if (found) *found = !*function;
    return OK;
}

int cuGetErrorName(int status, const char** name) {
    static const std::map<int, const char*> names = {
        {INVALID_VALUE, "CUDA_ERROR_INVALID_VALUE"}, {OUT_OF_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY"},
        {INVALID_IMAGE, "CUDA_ERROR_INVALID_IMAGE"}, {NO_BINARY_FOR_GPU, "CUDA_ERROR_NO_BINARY_FOR_GPU"},
        {INVALID_CONTEXT, "CUDA_ERROR_INVALID_CONTEXT"}, {INVALID_HANDLE, "CUDA_ERROR_INVALID_HANDLE"},
        {ILLEGAL_ADDRESS, "CUDA_ERROR_ILLEGAL_ADDRESS"}, {NOT_SUPPORTED, "CUDA_ERROR_NOT_SUPPORTED"},
    };
    *name = names.count(status) ? names.at(status) : "CUDA_ERROR_UNKNOWN";
    return OK;
}
int cuGetErrorString(int status, const char** text) { return cuGetErrorName(status, text); }

// NVRTC asks any driver that it finds for this, to use the driver's cache.
int cuGetExportTable(const void** table, const void*) { *table = nullptr; return NOT_SUPPORTED; }

int cuInit(unsigned) { ENTER; return OK; }
int cuDriverGetVersion(int* version) { ENTER; *version = driver_version; return OK; }
int cuDeviceGetCount(int* count) { ENTER; *count = GPUS; return OK; }

int cuDeviceGet(int* device, int index) {
    ENTER;
    *device = index;
    return index >= 0 && index < GPUS ? OK : INVALID_DEVICE;
}

int cuDeviceGetName(char* name, int size, int device) {
    ENTER;
    snprintf(name, size, "Test double %d", device);
    return OK;
}

int cuDeviceTotalMem_v2(size_t* bytes, int) { ENTER; *bytes = size_t(1) << 32; return OK; }

int cuDeviceComputeCapability(int* major, int* minor, int) {
    ENTER;
    *major = architecture / 10;
    *minor = architecture % 10;
    return OK;
}

int cuDeviceGetAttribute(int* value, int attribute, int) {
    ENTER;
    const std::map<int, int> attributes = {
        {1, 1024},  // threads in a block
        {8, DEFAULT_SHARED},
        {10, 32},  // threads in a warp
        {12, 65536},  // registers
        {16, 132},  // multiprocessors
        {38, 16 * 1024},  // bytes of L2 cache: few, so that tensors sized by it suit the emulator
        {75, architecture / 10}, {76, architecture % 10},  // compute capability
        {97, MOST_SHARED},
    };
    if (!attributes.count(attribute)) return NOT_SUPPORTED;
    *value = attributes.at(attribute);
    return OK;
}

int cuDevicePrimaryCtxRetain(Context** context, int device) {
    ENTER;
    *context = contexts + device;
    if (!contexts[device].retained++) contexts[device].id = ++last_context_id;
    return OK;
}
int cuDevicePrimaryCtxRelease_v2(int device) { ENTER; return contexts[device].retained-- ? OK : INVALID_CONTEXT; }
int cuCtxGetCurrent(Context** context) { ENTER; *context = current(); return OK; }
int cuCtxGetDevice(int* device) { IN_CONTEXT; *device = current()->device; return OK; }
int cuCtxGetId(Context* context, unsigned long long* id) { ENTER; *id = context->id; return OK; }
int cuCtxSynchronize() { NOT_IN_CAPTURE; return run_everything(); }

int cuCtxPushCurrent_v2(Context* context) {
    ENTER;
    if (!context || !context->retained) return INVALID_CONTEXT;
    context_stack.push_back(context);
    return OK;
}

int cuCtxPopCurrent_v2(Context** context) {
    IN_CONTEXT;
    if (context) *context = current();
    context_stack.pop_back();
    return OK;
}

int cuMemAlloc_v2(Address* address, size_t size) { NOT_IN_CAPTURE; return allocate(address, size); }
int cuMemFree_v2(Address address) { NOT_IN_CAPTURE; run_everything(); return release(address); }
int cuMemAllocAsync(Address* address, size_t size, void*) { IN_CONTEXT; return allocate(address, size); }
int cuMemFreeAsync(Address address, void* stream) { IN_CONTEXT; return put_on(stream, [=] { release(address); }); }

int cuMemHostAlloc(void** pointer, size_t size, unsigned) {
    NOT_IN_CAPTURE;
    pinned[Address(*pointer = malloc(size))] = size;
    return OK;
}

int cuMemFreeHost(void* pointer) {
    NOT_IN_CAPTURE;
    run_everything();
    if (!pinned.erase(Address(pointer))) return INVALID_VALUE;
    free(pointer);
    return OK;
}

int cuPointerGetAttribute(int* value, int attribute, Address address) {
    ENTER;
    constexpr int DEVICE_ORDINAL = 9;
    if (attribute != DEVICE_ORDINAL || !allocation_at(address)) return INVALID_VALUE;
    *value = allocation_at(address)->device;
    return OK;
}

// As on a GPU, these two wait for the default stream, and so for every stream that is not non-blocking.
int cuMemcpyHtoD_v2(Address to, const void* from, size_t size) {
    NOT_IN_CAPTURE;
    if (size && !allocation_at(to, size)) return INVALID_VALUE;
    const int status = run_everything();
    memcpy((void*)to, from, size);
    return status;
}

int cuMemcpyDtoH_v2(void* to, Address from, size_t size) {
    NOT_IN_CAPTURE;
    if (size && !allocation_at(from, size)) return INVALID_VALUE;
    const int status = run_everything();
    memcpy(to, (void*)from, size);
    return status;
}

// A GPU accepts pageable memory here, but the copy is then not asynchronous.
int cuMemcpyHtoDAsync_v2(Address to, const void* from, size_t size, void* stream) {
    IN_CONTEXT;
    if (!allocation_at(to, size) || !is_pinned(from, size)) return INVALID_VALUE;
    return put_on(stream, [=] { memcpy((void*)to, from, size); });
}

int cuMemcpyDtoHAsync_v2(void* to, Address from, size_t size, void* stream) {
    IN_CONTEXT;
    if (!allocation_at(from, size) || !is_pinned(to, size)) return INVALID_VALUE;
    return put_on(stream, [=] { memcpy(to, (void*)from, size); });
}

int cuMemcpyDtoDAsync_v2(Address to, Address from, size_t size, void* stream) {
    IN_CONTEXT;
    if (!allocation_at(to, size) || !allocation_at(from, size)) return INVALID_VALUE;
    return put_on(stream, [=] { memcpy((void*)to, (void*)from, size); });
}

int cuMemsetD8Async(Address to, unsigned char value, size_t size, void* stream) {
    IN_CONTEXT;
    if (!allocation_at(to, size)) return INVALID_VALUE;
    return put_on(stream, [=] { memset((void*)to, value, size); });
}

int cuStreamCreate(void** handle, unsigned) {
    IN_CONTEXT;
    const auto stream = std::make_shared<Stream>();
    streams[*handle = stream.get()] = stream;
    return OK;
}

int cuStreamSynchronize(void* handle) {
    NOT_IN_CAPTURE;
    const auto stream = stream_of(handle);
    return stream ? run_until(*stream, stream->queued) : INVALID_HANDLE;
}

int cuStreamDestroy_v2(void* handle) {
    IN_CONTEXT;
    if (!streams.count(handle)) return INVALID_HANDLE;
    run_until(*streams[handle], streams[handle]->queued);
    streams.erase(handle);
    return OK;
}

int cuEventCreate(Event** event, unsigned) { IN_CONTEXT; *event = new Event; ++live_events; return OK; }
int cuEventDestroy_v2(Event* event) { ENTER; delete event; --live_events; return OK; }
int cuEventSynchronize(Event* event) { NOT_IN_CAPTURE; return run_until(*event->stream, event->place); }

int cuEventRecord(Event* event, void* handle) {
    IN_CONTEXT;
    if (!stream_of(handle)) return INVALID_HANDLE;
    *event = {stream_of(handle), stream_of(handle)->queued};
    return OK;
}

int cuStreamWaitEvent(void* handle, Event* event, unsigned) {
    IN_CONTEXT;
    return put_on(handle, [recorded = *event] { run_until(*recorded.stream, recorded.place); });
}

// Not a time: each piece of work between the events counts as a millisecond.
int cuEventElapsedTime_v2(float* elapsed, Event* start, Event* end) {
    ENTER;
    *elapsed = end->place - start->place;
    return OK;
}

int cuStreamBeginCapture_v2(void* handle, int) {
    NOT_IN_CAPTURE;
    if (!streams.count(handle)) return CAPTURE_UNSUPPORTED;
    streams[handle]->capture = new Work;
    ++captures;
    return OK;
}

int cuStreamEndCapture(void* handle, Work** graph) {
    IN_CONTEXT;
    *graph = streams.at(handle)->capture;
    streams[handle]->capture = nullptr;
    --captures;
    return OK;
}

int cuGraphInstantiateWithFlags(Work** runnable, Work* graph, uint64_t) {
    IN_CONTEXT;
    *runnable = new Work(*graph);
    return OK;
}

int cuGraphDestroy(Work* graph) { ENTER; delete graph; return OK; }
int cuGraphExecDestroy(Work* runnable) { ENTER; delete runnable; return OK; }

int cuGraphLaunch(Work* runnable, void* stream) {
    IN_CONTEXT;
    for (const auto& work : *runnable) put_on(stream, work);
    return OK;
}

// The image must be a real cubin that has the kernel, although it is the emulator's build of that kernel that runs.
int cuModuleLoadData(Module** module, const char* image) {
    NOT_IN_CAPTURE;
    if (memcmp(image, "\177ELF", 4)) return INVALID_IMAGE;
    if (!suits_the_gpu(image)) return NO_BINARY_FOR_GPU;
    *module = &modules.emplace_back(Module{std::string(image, elf_size(image)), current()});
    return OK;
}

int cuModuleLoadDataEx(Module** module, const char* image, unsigned, int*, void**) {
    return cuModuleLoadData(module, image);
}

int cuModuleUnload(Module* module) {
    ENTER;
    modules.remove_if([=](const Module& each) { return &each == module; });
    return OK;
}

int cuModuleGetFunction(Function** function, Module* module, const char* name) {
    IN_CONTEXT;
    if (module->image.find(std::string(".text.") + name + '\0') == std::string::npos) return NOT_FOUND;
    *function = &functions.emplace_back(Function{name, module->context, module->context->id, DEFAULT_SHARED});
    return OK;
}

int cuFuncSetBlockShape(Function*, int, int, int) { IN_CONTEXT; return OK; }

int cuFuncSetAttribute(Function* function, int attribute, int value) {
    IN_CONTEXT;
    constexpr int MAX_DYNAMIC_SHARED_SIZE_BYTES = 8;
    if (attribute != MAX_DYNAMIC_SHARED_SIZE_BYTES || value > MOST_SHARED) return INVALID_VALUE;
    function->shared_limit = value;
    return OK;
}

int cuLaunchKernel(Function* function, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads_x,
                   unsigned threads_y, unsigned threads_z, unsigned shared, void* stream, void** parameters,
                   void** extra) {
    IN_CONTEXT;
    calls += " " + function->name + " " + std::to_string(Address(stream)) + (extra ? " packed" : " pointers");
    for (const unsigned size : {blocks, threads_x, threads_y, shared}) calls += " " + std::to_string(size);
    if (function->context != current() || function->context_id != current()->id) return INVALID_HANDLE;
    if (!blocks || blocks_y * blocks_z * threads_z != 1 || int(shared) > function->shared_limit) return INVALID_VALUE;
    // pycuda gives one buffer and its size; cuda-bindings gives a pointer to each argument.
    const std::string name = function->name;
    const size_t size = extra ? *(size_t*)extra[3] : emulator_argument_bytes(name.c_str());
    const std::string arguments((const char*)(extra ? extra[1] : parameters[0]), size);
    return put_on(stream, [=] {
        const char* problem = emulator_launch(name.c_str(), blocks, threads_x, threads_y, shared, arguments.data(),
                                              size, 0, blocks, false);
        if (problem) fprintf(stderr, "%s\n", problem), has_faulted = true;
    });
}
}
