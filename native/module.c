/* The Python binding of the runner and the allocator. _native.pyi documents it. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "memory.h"
#include "pool.h"
#include "runner.h"

static struct pool *pool; /* For all runs, until the process ends. */

typedef struct {
  PyObject ob_base;
  struct block block;
  Py_ssize_t bytes;
} Block;

static void block_dealloc(Block *self) {
  memory_give_back(self->block);
  PyObject_Free(self);
}

static int block_getbuffer(Block *self, Py_buffer *view, int flags) {
  return PyBuffer_FillInfo(view, (PyObject *)self, self->block.data, self->bytes, 0, flags);
}

static PyTypeObject BlockType = {
    .ob_base = PyVarObject_HEAD_INIT(NULL, 0).tp_name = "singa_like.Block",
    .tp_basicsize = sizeof(Block),
    .tp_dealloc = (destructor)block_dealloc,
    .tp_as_buffer = &(PyBufferProcs){.bf_getbuffer = (getbufferproc)block_getbuffer},
};

static PyObject *allocate(PyObject *module, PyObject *size) {
  Py_ssize_t bytes = PyNumber_AsSsize_t(size, NULL);
  if (bytes == -1 && PyErr_Occurred()) return NULL;
  struct block block = bytes < 0 ? (struct block){NULL, 0} : memory_take(bytes);
  if (!block.data) return PyErr_Format(PyExc_MemoryError, "cannot allocate %S bytes", size);
  Block *self = PyObject_New(Block, &BlockType);
  if (!self) {
    memory_give_back(block);
    return NULL;
  }
  self->block = block;
  self->bytes = bytes;
  return (PyObject *)self;
}

static PyObject *memory(PyObject *module, PyObject *unused) {
  return Py_BuildValue("nn", memory_use.live, memory_use.peak);
}

static PyObject *release_spares(PyObject *module, PyObject *unused) {
  memory_release_spares();
  memory_use.peak = memory_use.live;
  Py_RETURN_NONE;
}

static PyObject *is_exclusive(PyObject *module, PyObject *args) {
  PyObject *arrays;
  Py_ssize_t position, others = 0;
  if (!PyArg_ParseTuple(args, "O!n|n", &PyList_Type, &arrays, &position, &others)) return NULL;
  PyObject *array = PyList_GetItem(arrays, position);
  PyObject *base = array ? PyObject_GetAttrString(array, "base") : NULL;
  if (!base) return NULL;
  Py_DECREF(base); /* The array keeps it alive. */
  int owned = base == Py_None || (Py_IS_TYPE(base, &BlockType) && Py_REFCNT(base) == 1);
  return PyBool_FromLong(owned && Py_REFCNT(array) == 1 + others);
}

/* The first element's address. It stays valid for as long as the caller holds `object`. */
static int address_of(PyObject *object, void *address) {
  Py_buffer view = {0};
  if (object != Py_None && PyObject_GetBuffer(object, &view, PyBUF_STRIDES) < 0) return 0;
  *(void **)address = view.buf;
  PyBuffer_Release(&view);
  return 1;
}

static PyObject *run(PyObject *module, PyObject *args) {
  void *segment, *functions, *outcome, *nanoseconds;
  PyObject *arrays;
  Py_ssize_t scratch_offset;
  int threads;
  if (!PyArg_ParseTuple(args, "O&O&O!niO&O&", address_of, &segment, address_of, &functions,
                        &PyList_Type, &arrays, &scratch_offset, &threads, address_of, &outcome,
                        address_of, &nanoseconds))
    return NULL;
  Py_ssize_t count = PyList_GET_SIZE(arrays), found = 0;
  char **operands = PyMem_New(char *, count);
  if (!operands) return PyErr_NoMemory();
  while (found < count && address_of(PyList_GET_ITEM(arrays, found), &operands[found])) found++;
  if (found == count) {
    char *scratch = operands[0] + scratch_offset;
    PyThreadState *state = PyEval_SaveThread();
    run_segment(segment, (struct run){functions, operands, scratch, pool, threads, nanoseconds},
                outcome);
    PyEval_RestoreThread(state);
  }
  PyMem_Free(operands);
  return found == count ? Py_NewRef(Py_None) : NULL;
}

static struct PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "_native",
    .m_size = -1,
    .m_methods = (PyMethodDef[]){{"allocate", allocate, METH_O, NULL},
                                 {"memory", memory, METH_NOARGS, NULL},
                                 {"release_spares", release_spares, METH_NOARGS, NULL},
                                 {"is_exclusive", is_exclusive, METH_VARARGS, NULL},
                                 {"run", run, METH_VARARGS, NULL},
                                 {NULL, NULL, 0, NULL}},
};

PyMODINIT_FUNC PyInit__native(void) {
  if (!pool && !(pool = pool_create())) return PyErr_NoMemory();
  PyObject *module = PyType_Ready(&BlockType) < 0 ? NULL : PyModule_Create(&definition);
  if (module && PyModule_AddIntConstant(module, "MOST_THREADS", POOL_MOST_THREADS) < 0)
    Py_CLEAR(module);
  return module;
}
