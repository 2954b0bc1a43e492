// preprocess.py on the GPU. kernels.py defines its constants and launches these in order.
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

__device__ inline int clamped(int cell, int cells) {
    return cell < 0 ? 0 : cell < cells ? cell : cells - 1;
}

// OpenCV's interpolation kernels.
__device__ inline float tap_weight(float distance, int cubic) {
    const float a = -0.75f, d = fabsf(distance);
    if (!cubic) return 1 - d;
    return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : ((a * d - 5 * a) * d + 8 * a) * d - 4 * a;
}

// Along one axis: the cells that make one output, by smoothing and then interpolation.
struct Footprint {
    int cells, reach, cubic;
    float edge;
    int before;      // the last cell whose centre is not past the output's
    float fraction;  // how far the output's centre lies past that one's
    int first, last; // these may lie outside, where the border is repeated

    __device__ Footprint(int output, int outputs, int cells, int reach, float edge, int cubic)
        : cells(cells), reach(reach), cubic(cubic), edge(edge) {
        int centre = (2 * output + 1) * cells + outputs;  // whole in these units, and positive
        before = centre / (2 * outputs) - 1;
        fraction = (float)(centre % (2 * outputs)) / (2 * outputs);
        first = clamped(before - cubic, cells) - reach;
        last = clamped(before + 1 + cubic, cells) + reach;
    }

    __device__ float weight(int cell) const {
        float sum = 0;
        for (int tap = -cubic; tap <= 1 + cubic; tap++) {
            int apart = abs(cell - clamped(before + tap, cells));
            float share = apart < reach ? 1 : apart == reach ? edge : 0;
            sum += share * tap_weight(tap - fraction, cubic);
        }
        return sum / (2 * reach - 1 + 2 * edge);
    }
};

// One thread for each output pixel. `corner` is the first pixel to read; strides are in bytes.
extern "C" __global__ void shrink(const char* corner, long long row_stride, long long column_stride,
                                  int kind, int bands, int band_rows, int columns, int inverted,
                                  int cubic, int down_reach, float down_edge, int along_reach,
                                  float along_edge, float* small, int* not_finite) {
    int index = thread_number();
    if (index >= HEIGHT * WIDTH) return;
    Footprint down(index / WIDTH, HEIGHT, bands, down_reach, down_edge, cubic);
    Footprint along(index % WIDTH, WIDTH, columns, along_reach, along_edge, cubic);
    float origin = pixel_at(corner, kind);  // subtracted first, so that a flat film gives zeros
    float sum = 0;
    for (int band = down.first; band <= down.last; band++) {
        const char* top = corner + clamped(band, bands) * band_rows * row_stride;
        float smoothed = 0;
        for (int column = along.first; column <= along.last; column++) {
            const char* cell = top + clamped(column, columns) * column_stride;
            float cell_sum = 0;
            for (int row = 0; row < band_rows; row++) {
                cell_sum += pixel_at(cell + row * row_stride, kind) - origin;
            }
            smoothed += cell_sum * along.weight(column);
        }
        sum += smoothed * down.weight(band);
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
