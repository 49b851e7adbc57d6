// Loaded as libcuda.so.1. Every function is looked up through `find`, which Python supplies.
static void *(*find)(const char *);

void use(void *(*finder)(const char *)) { find = finder; }

int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long long flags, int *outcome) {
    *function = find(name);
    if (outcome) *outcome = !*function;
    return 0;
}
