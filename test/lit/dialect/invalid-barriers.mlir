// RUN: clc-opt %s --split-input-file --verify-diagnostics --clc-make-persistent

gpu.module @kernels {
  gpu.func @under_a_bounds_check(%n: index) kernel {
    %i = gpu.global_id x
    %inside = arith.cmpi ult, %i, %n : index
    scf.if %inside {
      // expected-error @below {{waits for the whole block, under a condition on the thread index}}
      gpu.barrier
    }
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
    %i = gpu.thread_id x
    %past = arith.cmpi uge, %i, %n : index
    // expected-error @below {{lets some threads end the tile before a barrier}}
    cf.cond_br %past, ^done, ^work
  ^done:
    gpu.return
  ^work:
    func.call @sync() : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @after_a_short_circuit(%checks: i1, %n: index) kernel {
    cf.cond_br %checks, ^check, ^join(%checks : i1)
  ^check:
    %i = gpu.thread_id x
    %past = arith.cmpi uge, %i, %n : index
    cf.br ^join(%past : i1)
  ^join(%leaves: i1):
    // expected-error @below {{lets some threads end the tile before a barrier}}
    cf.cond_br %leaves, ^done, ^work
  ^done:
    gpu.return
  ^work:
    nvvm.cluster.arrive
    nvvm.cluster.wait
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
    %i = gpu.thread_id x
    %inside = arith.cmpi ult, %i, %n : index
    scf.if %inside {
      gpu.barrier
    } else {
      gpu.barrier
    }
    gpu.return
  }

  gpu.func @on_an_axis_of_one_thread(%rows: index) kernel
      attributes {known_block_size = array<i32: 64, 1, 1>} {
    %row = gpu.global_id y
    %past = arith.cmpi uge, %row, %rows : index
    cf.cond_br %past, ^done, ^work
  ^done:
    gpu.return
  ^work:
    gpu.barrier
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
    %i = gpu.thread_id x
    %all = arith.constant 64 : index
    %inside = arith.cmpi ult, %i, %all : index
    scf.if %inside {
      gpu.barrier
    }
    gpu.return
  }
}
