// The little that cuBLASLt's bindings and cuDNN's front end ask of the driver and the runtime
// before they will make descriptors and plans.

// Where these fields lie in CUDA 13's cudaDeviceProp, counted in ints.
enum { MAJOR = 90, MINOR = 91, MULTIPROCESSORS = 96 };

int cuDriverGetVersion(int *version) {
  *version = 13000;
  return 0;
}

int cudaGetDevice(int *device) {
  *device = 0;
  return 0;
}

int cudaGetDeviceProperties(int *properties, int device) {
  properties[MAJOR] = 9, properties[MINOR] = 0, properties[MULTIPROCESSORS] = 132;
  return 0;
}
