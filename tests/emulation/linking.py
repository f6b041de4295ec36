"""Python functions, put where native code looks for NVIDIA's."""

import ctypes
import re
from ctypes import c_char_p, c_void_p, py_object

from emulation import FLAGS, build
from gradwire_service.backends.cuda.interpreter import MOST_ARGUMENTS

PYTHON = ctypes.PyDLL(None)
PYTHON.PyCapsule_GetName.restype, PYTHON.PyCapsule_GetName.argtypes = c_char_p, [py_object]
PYTHON.PyCapsule_SetPointer.argtypes = py_object, c_void_p

# Unlike a callback of ctypes, these leave a Python exception set, which is how Cython reports one.
CALLS_PYTHON = """
typedef void PyObject;
typedef long intptr_t;
typedef unsigned long size_t;
extern "C" PyObject* PyObject_CallFunction(PyObject*, const char*, ...);
extern "C" long PyLong_AsLong(PyObject*);
"""
RETURNS = {
    "PyObject *": "result",
    "void": "",
    "int": "result ? PyLong_AsLong(result) : -1",
    "intptr_t": "result ? PyLong_AsLong(result) : 0",
}


def shared_library(path, addresses):
    """Make and load a library whose functions, by name, pass their arguments to these addresses."""
    arguments = [f"a{k}" for k in range(MOST_ARGUMENTS)]
    parameters = ", ".join(f"long {each}" for each in arguments)
    text = "".join(
        f'int (*to_{name})({parameters}); extern "C" int {name}({parameters})'
        f"{{ return to_{name}({', '.join(arguments)}); }}\n"
        for name in addresses
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(build(text, f"{FLAGS} -Wl,-soname,{path.name}"))
    library = ctypes.CDLL(path)
    for name, address in addresses.items():
        c_void_p.in_dll(library, f"to_{name}").value = address


def replace_in_cython(module, functions):
    """Replace a Cython module's functions, for Python and for Cython modules not yet imported."""
    vars(module).update(functions)
    text, capsules = CALLS_PYTHON, {}
    for name in functions:
        signature = PYTHON.PyCapsule_GetName(module.__pyx_capi__[name]).decode()
        result, listed = re.fullmatch(r"(.+?) ?\((.*)\)", signature).groups()
        types = [each for each in listed.split(", ") if each != "void" and "__pyx" not in each]
        parameters = ", ".join(f"{each} a{k}" for k, each in enumerate(types))
        codes = "".join("O" if each == "PyObject *" else "l" for each in types)
        arguments = "".join(f", long(a{k})" for k in range(len(types)))
        text += f"""PyObject* to_{name}; extern "C" {result} for_{name}({parameters}) {{
            PyObject* result = PyObject_CallFunction(to_{name}, "({codes})"{arguments});
            return {RETURNS[result]};
        }}\n"""
        capsules[name] = module.__pyx_capi__[name]
    library = ctypes.CDLL(build(text))
    for name, capsule in capsules.items():
        c_void_p.in_dll(library, f"to_{name}").value = id(functions[name])
        PYTHON.PyCapsule_SetPointer(capsule, library[f"for_{name}"])
