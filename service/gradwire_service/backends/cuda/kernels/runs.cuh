// How a team scans one tile of a line. Each member folds a run of RUN consecutive elements, the
// team scans those states, and each member then rescans its run from the state that enters it.
// With ROWS, a warp's lanes lie along one line, and never across neighbouring ones.
//
// A tile is padded with zeros past the end of its line. Going forward they come after everything
// that matters, and going backward they leave the starting state's effect as it is.

template <class X, class Y, class Z>
struct RunOf {
  X x[RUN];
  Y y[RUN];
  Z z[RUN];
};

template <class State>
struct SharedStates {
  State of_warps[WARPS][ROWS ? 1 : WARP], of_teams[WARPS / 2][ROWS ? 1 : WARP];
};

// All of a kernel's scans with this kind of state use the same memory.
template <class State>
__device__ __forceinline__ SharedStates<State>& shared_states() {
  __shared__ SharedStates<State> states;
  return states;
}

// Scans the states of a team's first `members`, of which the one that the scan reaches first has
// started from `carry`. Gives the state that enters this member, and moves `carry` past them all.
// The other members' states are never joined to those, since their zeros could meet an infinity.
template <class Scan, class State = typename Scan::State>
__device__ __forceinline__ State scan_team(const Worker& me, int members, State own, State& carry) {
  constexpr int EARLIER = Scan::BACKWARD ? 1 : -1;
  const int place = me.member & (me.team_in_warp - 1), last = Scan::BACKWARD ? 0 : members - 1;
  const int earlier_in_warp =
      Scan::BACKWARD ? minimum(me.team_in_warp - place, members - me.member) - 1 : place;
  State entering = carry;
  if (me.team_in_warp > 1) {
#pragma unroll 1
    for (int reach = 1; reach < me.team_in_warp; reach *= 2) {
      const State other = shuffle(own, me.lane + EARLIER * reach * me.width);
      if (reach <= earlier_in_warp) own = Scan::join(other, own);
    }
    const State previous = shuffle(own, me.lane + EARLIER * me.width);
    if (earlier_in_warp > 0) entering = previous;
  }
  if (me.team == me.team_in_warp) {
    carry = shuffle(own, me.lane + (last - me.member) * me.width);
    return entering;
  }

  auto& [of_warps, of_teams] = shared_states<State>();
  const int log_in_warp = LOG_WARP - me.log_width, warp_in_team = me.member >> log_in_warp;
  const int earlier_warps =
      Scan::BACKWARD ? ((members - 1) >> log_in_warp) - warp_in_team : warp_in_team;
  if (place == (Scan::BACKWARD ? 0 : me.team_in_warp - 1)) of_warps[me.warp][me.neighbour] = own;
  __syncthreads();
  if (earlier_warps > 0) {
    State before = of_warps[me.warp + EARLIER * earlier_warps][me.neighbour];
#pragma unroll 1
    for (int k = earlier_warps - 1; k > 0; k--) {
      before = Scan::join(before, of_warps[me.warp + EARLIER * k][me.neighbour]);
    }
    if (me.member == last) own = Scan::join(before, own);
    entering = earlier_in_warp > 0 ? Scan::join(before, entering) : before;
  }
  State& of_team = of_teams[(me.warp - warp_in_team) / 2][me.neighbour];
  if (me.member == last) of_team = own;
  __syncthreads();
  carry = of_team;
  return entering;
}

template <class Scan, class Run>
__device__ __forceinline__ bool is_ordinary(const Run& run) {
  bool all = true;
#pragma unroll
  for (int k = 0; k < RUN; k++) all &= Scan::is_ordinary(run.x[k], run.y[k]);
  return all;
}

template <class Steps, bool BACKWARD, class State, class Run>
__device__ __forceinline__ State fold(State state, const Run& run) {
#pragma unroll
  for (int turn = 0; turn < RUN; turn++) {
    const int k = BACKWARD ? RUN - 1 - turn : turn;
    state = Steps::step(state, run.x[k], run.y[k], run.z[k]);
  }
  return state;
}

// The state that enters this member's run. Moves `carry` past the tile.
template <class Scan, class Run, class State>
__device__ __forceinline__ State enter_run(
    const Worker& me, int members, const Run& run, bool ordinary, State& carry) {
  using Shortcut = typename Scan::Shortcut;
  State own = me.member == (Scan::BACKWARD ? members - 1 : 0) ? carry : Scan::start();
  if (ordinary && Shortcut::admits(own)) {
    own = Shortcut::leave(fold<Shortcut, Scan::BACKWARD>(Shortcut::enter(own), run));
  } else {  // rare
    own = fold<Scan, Scan::BACKWARD>(own, run);
  }
  return scan_team<Scan>(me, members, own, carry);
}

template <class Steps, class State, class Run, class Out>
__device__ __forceinline__ void rescan(
    State state, const Run& run, bool exclusive, Out (&out)[RUN]) {
  Out previous = Steps::finish(state);
#pragma unroll
  for (int k = 0; k < RUN; k++) {
    state = Steps::step(state, run.x[k], run.y[k], run.z[k]);
    const Out next = Steps::finish(state);
    out[k] = exclusive ? previous : next;
    previous = next;
  }
}

// Gives this member's results, and moves `carry` past the tile.
template <class Scan, class Run, class State, class Out>
__device__ __forceinline__ void scan_tile(
    const Worker& me, const Run& run, bool exclusive, State& carry, Out (&out)[RUN]) {
  using Shortcut = typename Scan::Shortcut;
  const bool ordinary = is_ordinary<Scan>(run);
  const State state = enter_run<Scan>(me, me.team, run, ordinary, carry);
  if (ordinary && Shortcut::admits(state)) {
    rescan<Shortcut>(Shortcut::enter(state), run, exclusive, out);
  } else {  // rare
    rescan<Scan>(state, run, exclusive, out);
  }
}

template <class Before, class After, class Entering, class State, class Run, class Out>
__device__ __forceinline__ void rescan_both_ways(
    Entering entering, State after, const Run& run, Out (&out)[RUN]) {
  Entering before[RUN] = {entering};
#pragma unroll
  for (int k = 0; k < RUN - 1; k++) {
    before[k + 1] = Before::step(before[k], run.x[k], run.y[k], run.z[k]);
  }
#pragma unroll
  for (int k = RUN - 1; k >= 0; k--) {
    out[k] = After::meet(before[k], after, run.x[k], run.y[k]);
    after = After::step(after, run.x[k], run.y[k], run.z[k]);
  }
}

// Gives this member's results of a two-way scan. `forward` is the state before the tile, and is
// used up. `backward` is the state after it, and moves to its start.
template <class Forward, class Backward, class Run, class Out>
__device__ __forceinline__ void scan_tile_both_ways(
    const Worker& me, int members, const Run& run, typename Forward::State& forward,
    typename Backward::State& backward, Out (&out)[RUN]) {
  using QuickForward = typename Forward::Shortcut;
  using QuickBackward = typename Backward::Shortcut;
  const bool ordinary = is_ordinary<Backward>(run);
  const auto before = enter_run<Forward>(me, me.team, run, ordinary, forward);
  forward = Forward::start();  // which frees its registers
  const auto after = enter_run<Backward>(me, members, run, ordinary, backward);
  if (ordinary && QuickForward::admits(before) && QuickBackward::admits(after)) {
    rescan_both_ways<QuickForward, QuickBackward>(
        QuickForward::enter(before), QuickBackward::enter(after), run, out);
  } else {  // rare
    rescan_both_ways<Forward, Backward>(before, after, run, out);
  }
}
