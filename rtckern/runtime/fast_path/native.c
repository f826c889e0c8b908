// Runs a CachedLaunch (cached_launch.py), step for step as fallback.py does. It links no framework and no driver,
// and all that it needs is in that tuple, which only rtckern builds.

#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <stdint.h>
#include <string.h>

enum {
    OPERANDS, TYPES, CONDITIONS, CHECKS, JOINT_CHECK, ADDRESS, ARRAYS, PARAMETERS, RECORDING,
    ALIAS_CHECKS, STATUS, CURRENT_STREAM, OTHER_STREAMS, MAY_BE_CAPTURING, ALLOCATORS, LAUNCHES,
    WRITTEN, NOTE_WRITE, RESULTS, LOOK_UP, CONSTANTS, FIELD_COUNT
};
enum { STACK_SLOTS = 512, STACK_BYTES = 4096 };  // larger calls take their memory from the heap

typedef struct {
    int (*launch)(const void *config, void *function, void **parameters, void **extra);
    void *function;
    struct {
        unsigned sizes[7];
        void *stream, *attributes;
        unsigned attribute_count;
    } config;
} DriverCall;

typedef struct {
    PyObject *cached, *given, *parameters;
    Py_ssize_t given_count, count;  // of the slots; those after the given ones are ours to release
    PyObject **slots;
    int64_t *addresses;
    uintptr_t stream;
} Call;

typedef enum { FAILED = -1, GOES_ON, UNLIKE, DECLINED } Status;

static PyObject *out_name;

#define ITEM PyTuple_GetItem
#define NUMBER(tuple, position) PyLong_AsLongLong(ITEM(tuple, position))
#define FOR_EACH(entry, tuple) \
    for (Py_ssize_t n = 0, size = PyTuple_Size(tuple); n < size && (entry = ITEM(tuple, n)); ++n)

static PyObject *call_on(PyObject *function, PyObject *argument) {
    return PyObject_CallFunctionObjArgs(function, argument, NULL);
}

// These three take over a result, which is NULL after an error.

static Status expect(PyObject *found, PyObject *expected) {
    const int is_equal = found ? PyObject_RichCompareBool(found, expected, Py_EQ) : -1;
    Py_XDECREF(found);
    return is_equal < 0 ? FAILED : is_equal ? GOES_ON : UNLIKE;
}

static int truth_of(PyObject *found) {
    const int truth = found ? PyObject_IsTrue(found) : -1;
    Py_XDECREF(found);
    return truth;
}

static int read_address(PyObject *found, int64_t *address) {
    *address = found ? (int64_t)PyLong_AsUnsignedLongLongMask(found) : -1;
    Py_XDECREF(found);
    return *address == -1 && PyErr_Occurred() ? -1 : 0;
}

static Status decline_if(PyObject *test, int64_t number) {
    const int truth = truth_of(PyObject_CallFunction(test, "L", (long long)number));
    return truth < 0 ? FAILED : truth ? DECLINED : GOES_ON;
}

static Status check_guards(Call *call) {
    PyObject *cached = call->cached, *types = ITEM(cached, TYPES), *entry;
    Status status;
    if (call->given_count != PyTuple_Size(types)) return UNLIKE;
    FOR_EACH(entry, types) {
        call->slots[n] = ITEM(call->given, n);
        if ((PyObject *)Py_TYPE(call->slots[n]) != ITEM(entry, 1)) return UNLIKE;
    }
    FOR_EACH(entry, ITEM(cached, CONDITIONS)) {
        if ((status = expect(PyObject_CallNoArgs(ITEM(entry, 0)), ITEM(entry, 1)))) return status;
    }
    FOR_EACH(entry, ITEM(cached, CHECKS)) {
        PyObject *found = call_on(ITEM(entry, 1), call->slots[NUMBER(entry, 0)]);
        if ((status = expect(found, ITEM(entry, 2)))) return status;
    }
    if ((entry = ITEM(cached, JOINT_CHECK)) != Py_None) {
        PyObject *arrays = call_on(ITEM(entry, 0), call->given);
        status = expect(arrays ? PyObject_CallObject(ITEM(entry, 1), arrays) : NULL, Py_True);
        Py_XDECREF(arrays);
        if (status) return status;
    }
    FOR_EACH(entry, ITEM(cached, ARRAYS)) {
        const long long slot = NUMBER(entry, 0);
        int64_t *address = &call->addresses[slot];
        if (read_address(call_on(ITEM(cached, ADDRESS), call->slots[slot]), address)) return FAILED;
        if ((*address & 15) != NUMBER(entry, 1)) return UNLIKE;
        if (!*address) return DECLINED;
    }
    entry = ITEM(cached, PARAMETERS);
    call->parameters = PyTuple_CheckExact(entry) ? Py_NewRef(entry) : call_on(entry, call->given);
    return !call->parameters ? FAILED : call->parameters == Py_None ? UNLIKE : GOES_ON;
}

static Status check_aliases(Call *call) {
    PyObject *entry;
    FOR_EACH(entry, ITEM(call->cached, ALIAS_CHECKS)) {
        const int64_t distance = call->addresses[NUMBER(entry, 1)] - call->addresses[NUMBER(entry, 0)];
        const int is_near = NUMBER(entry, 2) < distance && distance < NUMBER(entry, 3);
        if (is_near && (distance || ITEM(entry, 4) != Py_True)) {
            const Status status = decline_if(ITEM(entry, 5), distance);
            if (status) return status;
        }
    }
    return GOES_ON;
}

// The full path raises the fault that an earlier kernel has reported.
static Status check_status(Call *call) {
    const volatile uint32_t *fault = PyLong_AsVoidPtr(ITEM(ITEM(call->cached, STATUS), 0));
    return *fault ? DECLINED : GOES_ON;
}

static Status check_other_streams(Call *call) {
    PyObject *others = ITEM(call->cached, OTHER_STREAMS), *getters = ITEM(others, 0);
    for (Py_ssize_t n = 0; n < PyList_Size(getters); ++n) {
        int64_t stream;
        if (read_address(call_on(PyList_GetItem(getters, n), ITEM(others, 1)), &stream)) return FAILED;
        const Status status = stream ? decline_if(ITEM(call->cached, MAY_BE_CAPTURING), stream) : GOES_ON;
        if (status) return status;
    }
    return GOES_ON;
}

static Status find_stream(Call *call) {
    PyObject *current_stream = ITEM(call->cached, CURRENT_STREAM);
    int64_t stream = 0;
    if (current_stream != Py_None && read_address(PyObject_CallNoArgs(current_stream), &stream)) {
        return FAILED;
    }
    call->stream = (uintptr_t)stream;
    return stream ? decline_if(ITEM(call->cached, MAY_BE_CAPTURING), stream) : GOES_ON;
}

static Status allocate(Call *call) {
    PyObject *address_of = ITEM(call->cached, ADDRESS), *entry;
    FOR_EACH(entry, ITEM(call->cached, ALLOCATORS)) {
        PyObject *fresh = PyObject_CallNoArgs(entry);
        if (fresh) call->slots[call->count++] = fresh;
        if (!fresh || read_address(call_on(address_of, fresh), &call->addresses[call->count - 1])) {
            if (!PyErr_ExceptionMatches(PyExc_Exception)) return FAILED;
            PyErr_Clear();  // the full path tries again, and says what is wrong
            return DECLINED;
        }
    }
    return GOES_ON;
}

static Status launch_words(Call *call, PyObject *kernel, int64_t *words, Py_ssize_t bytes) {
    PyObject *packed_call = ITEM(kernel, 2), *entry;
    FOR_EACH(entry, ITEM(kernel, 3)) words[NUMBER(entry, 0)] += call->addresses[NUMBER(entry, 1)];

    if (packed_call != Py_None) {
        DriverCall driver;
        void *parameters[] = {words};
        int error;
        memcpy(&driver, PyBytes_AsString(packed_call), sizeof driver);
        driver.config.stream = (void *)call->stream;
        Py_BEGIN_ALLOW_THREADS  // it blocks while the GPU's queue is full
        error = driver.launch(&driver.config, driver.function, parameters, NULL);
        Py_END_ALLOW_THREADS
        if (!error) return GOES_ON;
    }
    // The CPU target; or Python tries again in the right context, and raises if that fails too.
    PyObject *filled = PyBytes_FromStringAndSize((const char *)words, bytes);
    PyObject *done = PyObject_CallFunction(ITEM(kernel, 1), "NK", filled, (unsigned long long)call->stream);
    return truth_of(done) < 0 ? FAILED : GOES_ON;
}

static Status launch(Call *call, PyObject *kernel, PyObject *parameter) {
    int64_t on_stack[STACK_BYTES / sizeof(int64_t)];
    const Py_ssize_t bytes = PyBytes_Size(parameter);
    if (bytes < 0) return FAILED;
    int64_t *words = bytes <= STACK_BYTES ? on_stack : PyMem_Malloc(bytes);
    if (!words) return PyErr_NoMemory(), FAILED;
    memcpy(words, PyBytes_AsString(parameter), bytes);
    const Status status = launch_words(call, kernel, words, bytes);
    if (words != on_stack) PyMem_Free(words);
    return status;
}

static PyObject *pick(Call *call, PyObject *slots) {
    PyObject *picked = PyTuple_New(PyTuple_Size(slots)), *entry;
    if (!picked) return NULL;
    FOR_EACH(entry, slots) PyTuple_SetItem(picked, n, Py_NewRef(call->slots[PyLong_AsLong(entry)]));
    return picked;
}

static Status run(Call *call, PyObject **results) {
    PyObject *cached = call->cached, *entry;
    Status status;
    if ((status = check_guards(call))) return status;
    if ((entry = ITEM(cached, RECORDING)) != Py_None) {
        const int is_recording = truth_of(PyObject_CallNoArgs(ITEM(entry, 0)));
        if (is_recording > 0) *results = PyObject_CallObject(ITEM(entry, 1), call->given);
        if (is_recording) return *results ? GOES_ON : FAILED;
    }
    if ((status = check_aliases(call)) || (status = check_status(call))) return status;
    if ((status = find_stream(call)) || (status = check_other_streams(call))) return status;
    if ((status = allocate(call))) return status;
    FOR_EACH(entry, ITEM(cached, LAUNCHES)) {
        if ((status = launch(call, entry, ITEM(call->parameters, n)))) return status;
    }
    if (PyTuple_Size(ITEM(cached, WRITTEN))) {
        PyObject *written = pick(call, ITEM(cached, WRITTEN));
        const int truth = truth_of(written ? call_on(ITEM(cached, NOTE_WRITE), written) : NULL);
        Py_XDECREF(written);
        if (truth < 0) return FAILED;
    }
    entry = ITEM(cached, RESULTS);
    switch (PyTuple_Size(entry)) {
        case 0: *results = Py_NewRef(Py_None); break;
        case 1: *results = Py_NewRef(call->slots[NUMBER(entry, 0)]); break;
        default: *results = pick(call, entry);
    }
    return *results ? GOES_ON : FAILED;
}

// Takes over `given`, a tuple or NULL.
static PyObject *attempt_on(PyObject *cached, PyObject *given) {
    PyObject *results = NULL, *slots[STACK_SLOTS];
    int64_t addresses[STACK_SLOTS];
    Call call;
    if (!given) return NULL;
    call.cached = cached, call.given = given, call.parameters = NULL;
    call.count = call.given_count = PyTuple_Size(given);
    const Py_ssize_t most = call.count + PyTuple_Size(ITEM(cached, ALLOCATORS));
    call.slots = most <= STACK_SLOTS ? slots : PyMem_Calloc(most, sizeof *slots);
    call.addresses = most <= STACK_SLOTS ? addresses : PyMem_Calloc(most, sizeof *addresses);
    const Status status = call.slots && call.addresses ? run(&call, &results) : DECLINED;
    while (call.count > call.given_count) Py_DECREF(call.slots[--call.count]);
    if (most > STACK_SLOTS) PyMem_Free(call.slots), PyMem_Free(call.addresses);
    Py_XDECREF(call.parameters);
    Py_DECREF(given);
    if (status == UNLIKE) return Py_NewRef(Py_NotImplemented);
    return status == DECLINED ? Py_NewRef(Py_Ellipsis) : results;
}

static int has_cached_launch(PyObject *const *args, Py_ssize_t count, Py_ssize_t wanted) {
    if (count == wanted && PyTuple_Check(args[0]) && PyTuple_Size(args[0]) == FIELD_COUNT) return 1;
    PyErr_SetString(PyExc_TypeError, "rtckern's C module does not match its Python; install it again");
    return 0;
}

static PyObject *attempt(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    return has_cached_launch(args, count, 2) ? attempt_on(args[0], PySequence_Tuple(args[1])) : NULL;
}

// The operands, by position, name or default, and then out=. If there is any other argument it gives
// an empty tuple, which is unlike every cached launch.
static PyObject *given_in(PyObject *cached, PyObject *operands, PyObject *keywords) {
    PyObject *names = ITEM(cached, OPERANDS), *entry;
    const Py_ssize_t positional = PySequence_Size(operands), wanted = PyTuple_Size(names);
    const Py_ssize_t outs = PyTuple_Size(ITEM(cached, TYPES)) - wanted;
    Py_ssize_t unused = PyDict_Size(keywords);
    if (positional == wanted && !unused && !outs) return PySequence_Tuple(operands);

    PyObject *out = outs ? PyDict_GetItem(keywords, out_name) : NULL;
    const int are_several = out && (PyTuple_CheckExact(out) || PyList_CheckExact(out));
    if (positional > wanted || outs != (are_several ? PySequence_Size(out) : !!out)) return PyTuple_New(0);
    PyObject *given = PyTuple_New(wanted + outs);
    if (!given) return NULL;
    FOR_EACH(entry, ITEM(cached, TYPES)) {
        PyObject *value;
        if (n < positional) value = PySequence_GetItem(operands, n);
        else if (n >= wanted) value = are_several ? PySequence_GetItem(out, n - wanted) : Py_NewRef(out);
        else if ((value = Py_XNewRef(PyDict_GetItem(keywords, ITEM(ITEM(names, n), 0))))) --unused;
        else value = Py_NewRef(ITEM(ITEM(names, n), 1));
        if (!value) return Py_DecRef(given), NULL;
        PyTuple_SetItem(given, n, value);
    }
    return unused == !!out ? given : (Py_DecRef(given), PyTuple_New(0));
}

static PyObject *call(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (!has_cached_launch(args, count, 3)) return NULL;
    PyObject *results = attempt_on(args[0], given_in(args[0], args[1], args[2]));
    if (results != Py_NotImplemented && results != Py_Ellipsis) return results;
    Py_DECREF(results);
    return PyObject_CallFunctionObjArgs(ITEM(args[0], LOOK_UP), args[1], args[2], NULL);
}

static PyMethodDef functions[] = {
    {"attempt", (PyCFunction)(void (*)(void))attempt, METH_FASTCALL, NULL},
    {"call", (PyCFunction)(void (*)(void))call, METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "native", .m_methods = functions};

PyMODINIT_FUNC PyInit_native(void) {
    out_name = PyUnicode_InternFromString("out");
    return out_name ? PyModuleDef_Init(&definition) : NULL;
}
