// RUN: clc-opt %s --split-input-file --verify-diagnostics

gpu.module @kernels {
  gpu.func @no_block_size() kernel {
    // expected-error @below {{its kernel needs a 'known_block_size'}}
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) {warps = array<i32: 0, 1>} : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @past_the_block() kernel
      attributes {known_block_size = array<i32: 128, 1, 1>} {
    // expected-error @below {{needs threads up to 160, but the block has 128}}
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) {warps = array<i32: 3, 2>} : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @overlap() kernel
      attributes {known_block_size = array<i32: 128, 1, 1>} {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) {warps = array<i32: 0, 2>} : () -> ()
    // expected-error @below {{shares warp 1 with another role}}
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) {warps = array<i32: 1, 3>} : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @two_issuers() kernel
      attributes {known_block_size = array<i32: 128, 1, 1>} {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) {warps = array<i32: 0, 1>, issuer} : () -> ()
    // expected-error @below {{is a second 'issuer'}}
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) {warps = array<i32: 1, 3>, issuer} : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @disagree() kernel
      attributes {known_block_size = array<i32: 128, 1, 1>} {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) {warps = array<i32: 0, 1>, stages = 2 : i32} : () -> ()
    // expected-error @below {{has stages = 3, but another role has 2}}
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) {warps = array<i32: 1, 3>, stages = 3 : i32} : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @kept_out() kernel
      attributes {known_block_size = array<i32: 128, 1, 1>} {
    %t = gpu.thread_id x
    %c32 = arith.constant 32 : index
    %low = arith.cmpi ult, %t, %c32 : index
    scf.if %low {
      // expected-error @below {{is declared for warp 1, but the condition around it keeps thread 32 out}}
      "clc.persistent_loop"() ({
      ^bb0(%x: index, %y: index, %z: index):
        "clc.yield"() : () -> ()
      }) {warps = array<i32: 0, 2>} : () -> ()
    }
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @opaque_condition(%c: i1) kernel
      attributes {known_block_size = array<i32: 128, 1, 1>} {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) {warps = array<i32: 0, 1>} : () -> ()
    scf.if %c {
      // expected-error @below {{not plain arithmetic on the thread index}}
      "clc.persistent_loop"() ({
      ^bb0(%x: index, %y: index, %z: index):
        "clc.yield"() : () -> ()
      }) {warps = array<i32: 1, 3>} : () -> ()
    }
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @block_barrier() kernel
      attributes {known_block_size = array<i32: 128, 1, 1>} {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) {warps = array<i32: 0, 1>} : () -> ()
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      // expected-error @below {{waits for the whole block, but another role never arrives}}
      gpu.barrier
      "clc.yield"() : () -> ()
    }) {warps = array<i32: 1, 3>} : () -> ()
    gpu.return
  }
}
