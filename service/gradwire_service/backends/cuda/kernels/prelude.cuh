// What every kernel shares. The generated types and formulas follow this, and then one family.
//
// The tests run this text on the host. For that, launches are one-dimensional, blocks never wait
// for each other, and the only cooperation is static shared memory with __syncthreads.

typedef long long i64;

constexpr int THREADS = 256;
constexpr int MAX_RANK = 32;

// An element, or a state.
template <class Word, int N>
struct alignas(sizeof(Word) * N == 16 || N == 2 ? sizeof(Word) * N : sizeof(Word)) Words {
  Word w[N];
};

template <class To, class From>
__device__ __forceinline__ To reinterpret(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// Truncates as the CPU backend does: saturating, and with 0 for NaN.
template <class To>
__device__ __forceinline__ To saturate(double x, To lowest, To highest) {
  if (x != x) return 0;
  return x <= double(lowest) ? lowest : x >= double(highest) ? highest : To(x);
}

__device__ __forceinline__ i64 smaller(i64 a, i64 b) { return a < b ? a : b; }

// Axes that ARRAYS arrays walk together. Strides are in elements.
template <int ARRAYS>
struct Axes {
  i64 rank;
  struct {
    i64 size, stride[ARRAYS];
  } axis[MAX_RANK];

  // Where the row-major `index` falls in each array.
  __device__ __forceinline__ Words<i64, ARRAYS> locate(i64 index) const {
    Words<i64, ARRAYS> at = {};
    for (int k = int(rank) - 1; k >= 0; k--) {
      const i64 outer = k ? index / axis[k].size : 0, position = index - outer * axis[k].size;
      for (int array = 0; array < ARRAYS; array++) at.w[array] += position * axis[k].stride[array];
      index = outer;
    }
    return at;
  }
};

// How lines are dealt out. A block takes one piece of THREADS / team lines, with `team` threads on
// each. Neighbouring threads share a line if `along`, and take neighbouring lines if not.
struct Teams {
  i64 lines, n, team, along, pieces, span;
};

// One thread's place in that.
struct Seat {
  int team, member, apart;  // `apart` is the distance in threadIdx between members
  i64 line, piece, begin, end;
  bool spare;  // past the last line; such a thread only keeps the barriers company

  __device__ __forceinline__ explicit Seat(const Teams& teams) : team(int(teams.team)) {
    const int thread = threadIdx.x, per_block = THREADS / team;
    apart = teams.along ? 1 : per_block;
    member = thread / apart % team;
    line = blockIdx.x / teams.pieces * per_block + (teams.along ? thread / team : thread % per_block);
    piece = blockIdx.x % teams.pieces;
    begin = piece * teams.span;
    end = smaller(begin + teams.span, teams.n);
    spare = line >= teams.lines;
  }

  __device__ __forceinline__ int thread_of(int other) const {
    return int(threadIdx.x) + (other - member) * apart;
  }
};
