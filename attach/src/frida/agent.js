// Runs inside the process, on Frida's own thread. Addresses travel as strings.
'use strict';

const RTLD_NOW = 2;
const NO_ACCESS = 0;
const PRIVATE_ANONYMOUS_UNRESERVED = 0x4022;
const DESCRIPTOR_SIZE = 16;
const OFF_SWITCH = 4;

function native(address, result, parameters) {
  return new NativeFunction(address, result, parameters, { exceptions: 'propagate' });
}

function system(name, result, parameters) {
  // Before glibc 2.34, a program may not have the loader's functions in its scope.
  const address =
    Module.findGlobalExportByName(name) ??
    Process.getModuleByName('libdl.so.2').getExportByName(name);
  return native(address, result, parameters);
}

const dlopen = system('dlopen', 'pointer', ['pointer', 'int']);
const dlclose = system('dlclose', 'int', ['pointer']);
const dlsym = system('dlsym', 'pointer', ['pointer', 'pointer']);
const dlerror = system('dlerror', 'pointer', []);
const mmap = system('mmap', 'pointer', ['pointer', 'size_t', 'int', 'int', 'int', 'long']);
const munmap = system('munmap', 'int', ['pointer', 'size_t']);

let runtime = null;
let isRecording = false;

function open(path) {
  const handle = dlopen(Memory.allocUtf8String(path), RTLD_NOW);
  if (handle.isNull()) throw new Error(dlerror().readCString());
  return handle;
}

function symbol(name) {
  return dlsym(runtime, Memory.allocUtf8String(name));
}

function stop() {
  if (isRecording) native(symbol('rocsys_detach'), 'void', [])();
  isRecording = false;
}

rpc.exports = {
  load(path) {
    runtime = open(path);
  },

  // Says whether the loader put the copies at the address that they are linked for. The ranges
  // of `fences` are kept from it meanwhile.
  place(path, fences) {
    const held = fences.map(([start, length]) => {
      const size = uint64(length);
      return [mmap(ptr(start), size, NO_ACCESS, PRIVATE_ANONYMOUS_UNRESERVED, -1, 0), size];
    });
    try {
      // A handle is a link_map, which starts with the bias.
      const handle = open(path);
      const isInPlace = handle.readPointer().isNull();
      if (!isInPlace) dlclose(handle);
      return isInPlace;
    } finally {
      for (const [start, size] of held) munmap(start, size);
    }
  },

  // Leads the copies' probes to the runtime, and turns on those that were turned off.
  connect(slots, names, first, count) {
    names.forEach((name, index) => ptr(slots).add(8 * index).writePointer(symbol(name)));
    const switches = ptr(first).add(OFF_SWITCH);
    for (let index = 0; index < count; index++) switches.add(DESCRIPTOR_SIZE * index).writeU8(0);
  },

  start(config) {
    const status = native(symbol('rocsys_attach'), 'uint', ['pointer'])(
      Memory.allocUtf8String(config),
    );
    isRecording = status === 0;
    return status;
  },

  stop,

  lose(text) {
    native(symbol('rocsys_report_loss'), 'void', ['pointer'])(Memory.allocUtf8String(text));
  },

  release() {
    native(symbol('rocsys_release'), 'void', [])();
  },

  // Frida calls this when the connection ends, however that comes about.
  dispose: stop,
};
