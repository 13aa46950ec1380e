// What the host uses of tests/driver/libcuda.cpp.
#pragma once
#include <cstddef>

extern "C" {
const char* double_take_calls();
void double_fail(const char* function, int status);
void double_set_capability(int major, int minor);
bool double_is_in_call();
int double_context_depth();

int cuDevicePrimaryCtxRetain(void** context, int device);
int cuCtxPushCurrent_v2(void* context);
int cuCtxPopCurrent_v2(void** context);
int cuMemAlloc_v2(char** address, size_t size);
int cuMemFree_v2(char* address);
int cuStreamCreate(void** stream, unsigned flags);
int cuStreamSynchronize(void* stream);
}
