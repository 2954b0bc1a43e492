// runtime/preprocess.py on the GPU. kernels.py defines its constants and launches these in order.
// No kernel shares memory or synchronises, so the tests can run the same source on the host.

#define SAMPLES (SAMPLE_ROWS * SAMPLE_COLUMNS)

__device__ inline int thread_number() { return blockIdx.x * blockDim.x + threadIdx.x; }

// `kind` follows DEVICE_DTYPES in runtime/read/arrays.py.
__device__ inline float pixel_at(const char* address, int kind) {
    switch (kind) {
        case 0: return *(const unsigned char*)address;
        case 1: return *(const unsigned short*)address;
        case 2: return *(const short*)address;
        default: return *(const float*)address;
    }
}

// Lengths are in units of 1 / outputs of a source cell, so that every edge is an integer.
__device__ inline float overlap(int output, int outputs, int cell, int cells) {
    int start = output * cells > cell * outputs ? output * cells : cell * outputs;
    int end = (output + 1) * cells < (cell + 1) * outputs ? (output + 1) * cells : (cell + 1) * outputs;
    return end - start;
}

// One thread for each output pixel. `corner` is the box's first pixel; strides are in bytes.
extern "C" __global__ void shrink(const char* corner, long long row_stride, long long column_stride,
                                  int kind, int bands, int band_rows, int columns, int inverted,
                                  float* small, int* not_finite) {
    int index = thread_number();
    if (index >= HEIGHT * WIDTH) return;
    int y = index / WIDTH, x = index % WIDTH;
    float origin = pixel_at(corner, kind);  // subtracted first, so that a flat film gives zeros
    float sum = 0;
    for (int band = y * bands / HEIGHT; band * HEIGHT < (y + 1) * bands; band++) {
        float band_sum = 0;
        for (int row = band * band_rows; row < (band + 1) * band_rows; row++) {
            for (int column = x * columns / WIDTH; column * WIDTH < (x + 1) * columns; column++) {
                float value = pixel_at(corner + row * row_stride + column * column_stride, kind);
                band_sum += (value - origin) * overlap(x, WIDTH, column, columns);
            }
        }
        sum += band_sum / columns * (overlap(y, HEIGHT, band, bands) / bands);
    }
    if (!(fabsf(sum) < 1e38f)) *not_finite = 1;
    small[index] = inverted ? -sum : sum;
}

// One thread for each sample.
extern "C" __global__ void sample(const float* small, float* samples) {
    int index = thread_number();
    if (index >= SAMPLES) return;
    int y = (2 * (index / SAMPLE_COLUMNS) + 1) * HEIGHT / (2 * SAMPLE_ROWS);
    int x = (2 * (index % SAMPLE_COLUMNS) + 1) * WIDTH / (2 * SAMPLE_COLUMNS);
    samples[index] = small[y * WIDTH + x];
}

// One thread for each sample finds its rank by counting. Ties go by position, so ranks are unique.
extern "C" __global__ void find_window(const float* samples, float* window) {
    int index = thread_number();
    if (index >= SAMPLES) return;
    float own = samples[index];
    int rank = 0;
    for (int other = 0; other < SAMPLES; other++) {
        rank += samples[other] < own || (samples[other] == own && other < index);
    }
    if (rank == LOW_RANK) window[0] = own;
    if (rank == HIGH_RANK) window[1] = own;
}

// One thread for each pixel, in place.
extern "C" __global__ void normalise(const float* window, float* image) {
    int index = thread_number();
    if (index >= HEIGHT * WIDTH) return;
    float low = window[0], high = window[1];
    float gain = high - low > FLAT_SHARE * fabsf(high) + FLAT_FLOOR ? 2 * GAIN / (high - low) : 0;
    image[index] = fminf(fmaxf((image[index] - (low + high) / 2) * gain, -LIMIT), LIMIT);
}
