// Stands in for CUDA's driver, as far as JAX needs one to compile a Mosaic GPU kernel.
enum { MAJOR_VERSION = 75 };

int cuCtxGetDevice(int *device) { return *device = 0; }
int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
int cuGetErrorString(int error, const char **text) { return *text = "no GPU", 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  *value = attribute == MAJOR_VERSION ? MAJOR : 0;
  return 0;
}
