// What every kernel shares. The generated types and formulas follow this, and then one .cu file.
//
// The tests run this text on the host. For that, launches are one-dimensional, blocks never wait
// for each other, and threads cooperate only through static shared memory, barriers, whole-warp
// shuffles and atomics.
//
// The comments "hot" and "rare" mark the main loops, and the branches that ordinary input never
// takes, for benchmarks/gpu/sass.py.

typedef long long i64;
typedef unsigned long long u64;

constexpr int WARP = 32, LOG_WARP = 5, WARPS = THREADS / WARP;

// An element, or a state.
template <class Word, int N>
struct alignas(sizeof(Word) * N == 16 || N == 2 ? sizeof(Word) * N : sizeof(Word)) Words {
  Word w[N];
};

// Adjacent elements that move to or from memory together, 16 bytes to an instruction.
template <class Element, int N>
struct alignas(sizeof(Element) * N < 16 ? sizeof(Element) * N : 16) Pack {
  Element element[N];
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

template <class Number>
__device__ __forceinline__ Number minimum(Number a, Number b) {
  return a < b ? a : b;
}

// array + offset, as integers. With pointer arithmetic the compiler recomputes each address from
// the kernel's argument, in several times the instructions.
template <class Element>
__device__ __forceinline__ Element* advance(Element* array, i64 offset) {
  return reinterpret_cast<Element*>(u64(array) + offset * sizeof(Element));
}

// The `value` of another lane, whose number is taken modulo 32. The whole warp must call this.
template <class Value>
__device__ __forceinline__ Value shuffle(Value value, int lane) {
  auto words = reinterpret<Words<unsigned, sizeof(Value) / 4>>(value);
#pragma unroll
  for (unsigned& word : words.w) word = __shfl_sync(~0u, word, lane);
  return reinterpret<Value>(words);
}

// A formula's own loads and stores: see formulas/symbolic.py.
template <class Word>
__device__ __forceinline__ Word load_word(i64 address, bool mask) {
  return mask ? *reinterpret_cast<const Word*>(address) : Word(0);
}

template <class Word>
__device__ __forceinline__ i64 store_word(i64 address, Word word) {
  *reinterpret_cast<Word*>(address) = word;
  return address;
}

// `x`. If `fails`, this fills in the fault record, unless it has been already. That is in pinned
// memory of the host's, which reads it without a copy. Every index of a launch may be bad, and
// atomics cross the bus one by one, so a warp first reads the record, in one request.
__device__ __forceinline__ i64 checked(i64 x, bool fails, i64 record, i64 check, i64 index) {
  if (fails && !*reinterpret_cast<volatile u64*>(record)) {  // rare
    u64* words = reinterpret_cast<u64*>(record);
    if (!atomicCAS(words, u64(0), u64(check))) words[1] = index;
  }
  return x;
}

// A GPU has no instruction that divides integers, so the host supplies a reciprocal.
struct Divisor {
  i64 value, multiplier, shift;

  __device__ __forceinline__ i64 quotient(i64 dividend) const {
    return __umul64hi(u64(dividend) * 2, multiplier) >> shift;
  }
};

// Up to CAPACITY axes that COUNT arrays walk together. Strides are in elements.
template <int COUNT, int CAPACITY>
struct Axes {
  i64 rank;
  struct {
    Divisor size;
    i64 stride[COUNT];
  } axis[CAPACITY];

  // Where the row-major `index` falls in each array.
  __device__ __forceinline__ Words<i64, COUNT> locate(i64 index) const {
    Words<i64, COUNT> at = {};
#pragma unroll 1
    for (int k = int(rank) - 1; k > 0; k--) {
      const i64 outer = axis[k].size.quotient(index), position = index - outer * axis[k].size.value;
      for (int array = 0; array < COUNT; array++) at.w[array] += position * axis[k].stride[array];
      index = outer;
    }
    for (int array = 0; array < COUNT; array++) at.w[array] += index * axis[0].stride[array];
    return at;
  }
};

// How lines of `n` elements are split among threads. See structs.py.
struct Partition {
  i64 n, log_width, log_team, pieces, span;
  Divisor blocks_per_piece;
};

// One thread's part in a partition. From the lowest bits of its number: which of the `width` lines
// of a group it works on, which member of that line's team it is, and which group.
struct Worker {
  int log_width, log_team, width, team;
  int lane, warp, neighbour, member;
  int team_in_warp;  // the members of its team that share its warp
  i64 group, piece, begin, end;

  // Within one block, for lines that are not in pieces.
  __device__ __forceinline__ Worker(int log_width, int log_team)
      : log_width(log_width), log_team(log_team) {
    const int thread = threadIdx.x;
    width = 1 << log_width, team = 1 << log_team;
    lane = thread % WARP, warp = thread / WARP;
    neighbour = thread & (width - 1), member = (thread >> log_width) & (team - 1);
    team_in_warp = minimum(team, WARP >> log_width);
    group = thread >> (log_width + log_team);
  }

  __device__ __forceinline__ Worker(const Partition& partition, int log_width, i64 block)
      : Worker(log_width, int(partition.log_team)) {
    piece = partition.blocks_per_piece.quotient(block);
    block -= piece * partition.blocks_per_piece.value;
    group = (block * THREADS + int(threadIdx.x)) >> (log_width + log_team);
    begin = piece * partition.span, end = minimum(begin + partition.span, partition.n);
  }
};

// Every member gets the same merge of the team's values. The whole block must call this. A team of
// several warps needs room for THREADS `values` in shared memory.
template <class Value, class Merge>
__device__ __forceinline__ Value merge_team(
    const Worker& me, Value value, Value* values, Merge merge) {
  for (int reach = 1; reach < me.team_in_warp; reach *= 2) {
    value = merge(value, shuffle(value, me.lane ^ (reach << me.log_width)));
  }
  if (me.team == me.team_in_warp) return value;
  values[threadIdx.x] = value;
  __syncthreads();
  const int first = threadIdx.x - (me.member << me.log_width), last = first + me.team * me.width;
  value = values[first];
#pragma unroll 1
  for (int other = first + WARP; other < last; other += WARP) value = merge(value, values[other]);
  return value;
}
