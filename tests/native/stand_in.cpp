// A libnvinfer of version MAJOR.MINOR, for what the real runtimes cannot show with no driver: TensorRT 10's logger,
// and versions that do not exist. Its registry has no methods, so any call of one crashes.
#include <cstdio>

namespace {

// In TensorRT 10, logging is the first virtual method.
struct Logger {
    virtual void log(int severity, const char* message) { printf("logged at %d: %s\n", severity, message); }
} logger;

void* const no_methods[32] = {};
void* const* registry = no_methods;

}  // namespace

extern "C" {
int getInferLibMajorVersion() { return MAJOR; }
int getInferLibMinorVersion() { return MINOR; }
void* getLogger() { return &logger; }
void* getPluginRegistry() { return &registry; }
}
