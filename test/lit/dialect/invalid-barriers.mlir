// RUN: clc-opt %s --split-input-file --verify-diagnostics

gpu.module @kernels {
  gpu.func @under_a_bounds_check(%n: index) kernel {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %i = gpu.global_id x
      %inside = arith.cmpi ult, %i, %n : index
      scf.if %inside {
        // expected-error @below {{waits for the whole block, under a condition on the thread index}}
        gpu.barrier
      }
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  func.func @sync() {
    func.call @inner() : () -> ()
    return
  }
  func.func @inner() {
    gpu.barrier
    return
  }
  gpu.func @in_a_callee(%n: index) kernel {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %i = gpu.thread_id x
      %past = arith.cmpi uge, %i, %n : index
      // expected-error @below {{lets some threads end the tile before a barrier}}
      cf.cond_br %past, ^done, ^work
    ^done:
      "clc.yield"() : () -> ()
    ^work:
      func.call @sync() : () -> ()
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @after_a_short_circuit(%checks: i1, %n: index) kernel {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      cf.cond_br %checks, ^check, ^join(%checks : i1)
    ^check:
      %i = gpu.thread_id x
      %past = arith.cmpi uge, %i, %n : index
      cf.br ^join(%past : i1)
    ^join(%leaves: i1):
      // expected-error @below {{lets some threads end the tile before a barrier}}
      cf.cond_br %leaves, ^done, ^work
    ^done:
      "clc.yield"() : () -> ()
    ^work:
      nvvm.cluster.arrive
      nvvm.cluster.wait
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @between_roles() kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) {warps = array<i32: 0, 1>} : () -> ()
    // expected-error @below {{between two roles, which must run at the same time}}
    gpu.barrier
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) {warps = array<i32: 1, 1>} : () -> ()
    gpu.return
  }
}

// -----

// All threads reach a barrier in each of these.
gpu.module @kernels {
  gpu.func @in_both_arms(%n: index) kernel {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %i = gpu.thread_id x
      %inside = arith.cmpi ult, %i, %n : index
      scf.if %inside {
        gpu.barrier
      } else {
        gpu.barrier
      }
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }

  gpu.func @on_an_axis_of_one_thread(%rows: index) kernel
      attributes {known_block_size = array<i32: 64, 1, 1>} {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %row = gpu.global_id y
      %past = arith.cmpi uge, %row, %rows : index
      cf.cond_br %past, ^done, ^work
    ^done:
      "clc.yield"() : () -> ()
    ^work:
      gpu.barrier
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }

  gpu.func @when_the_row_changes() kernel {
    %t = gpu.thread_id x
    %last = "clc.persistent_loop"(%t) ({
    ^bb0(%x: index, %y: index, %z: index, %previous: index):
      %row = arith.addi %y, %t : index
      %changes = arith.cmpi ne, %row, %previous : index
      scf.if %changes {
        gpu.barrier
      }
      "clc.yield"(%row) : (index) -> ()
    }) : (index) -> index
    gpu.return
  }

  gpu.func @always_true() kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %i = gpu.thread_id x
      %all = arith.constant 64 : index
      %inside = arith.cmpi ult, %i, %all : index
      scf.if %inside {
        gpu.barrier
      }
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  func.func @thread() -> index {
    %t = gpu.thread_id x
    return %t : index
  }
  gpu.func @in_assembly(%n: index) kernel {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %t = func.call @thread() : () -> index
      %inside = arith.cmpi ult, %t, %n : index
      scf.if %inside {
        // expected-error @below {{waits for the whole block, under a condition on the thread index}}
        llvm.inline_asm has_side_effects "bar.sync 0;", "" : () -> ()
      }
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  func.func @work(%t: index, %n: index) {
    %past = arith.cmpi uge, %t, %n : index
    // expected-error @below {{lets some threads end the tile before a barrier}}
    cf.cond_br %past, ^done, ^work
  ^work:
    gpu.barrier
    return
  ^done:
    return
  }
  gpu.func @callee_returns(%n: index) kernel {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %t = gpu.thread_id x
      func.call @work(%t, %n) : (index, index) -> ()
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

// Another call of the same function has no part in the condition.
gpu.module @kernels {
  func.func @is_below(%i: index, %n: index) -> i1 {
    %below = arith.cmpi ult, %i, %n : index
    return %below : i1
  }
  gpu.func @shares_a_function(%n: index) kernel {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %t = gpu.thread_id x
      %own = func.call @is_below(%t, %n) : (index, index) -> i1
      %all = func.call @is_below(%x, %n) : (index, index) -> i1
      scf.if %all {
        gpu.barrier
      }
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}
