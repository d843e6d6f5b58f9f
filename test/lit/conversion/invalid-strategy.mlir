// RUN: clc-opt %s --split-input-file --verify-diagnostics --clc-lower-persistent-loop --clc-lower-helpers

gpu.module @kernels {
  // expected-error @below {{has no target}}
  gpu.func @no_target() kernel {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

// expected-error @below {{unknown target 'sm_99'}}
gpu.module @kernels [#nvvm.target<chip = "sm_99">] {
  gpu.func @unknown_chip() kernel {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels [#nvvm.target<chip = "sm_90a">] {
  gpu.func @clc_on_hopper() kernel {
    // expected-error @below {{cannot use strategy 'clc': it needs sm_100 or later, and the target is sm_90a; use 'atomic' or 'static' or 'grid'}}
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) {strategy = "clc"} : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels [#nvvm.target<chip = "sm_80">] {
  gpu.func @stand_in_on_ampere() kernel {
    // expected-error @below {{it needs sm_90 or later}}
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) {strategy = "clc-standin"} : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels [#nvvm.target<chip = "sm_100a">] {
  gpu.func @capped_clc() kernel {
    // expected-error @below {{'max_workers' cannot hold; use 'atomic' or 'static'}}
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) {strategy = "clc", max_workers = 8 : i32} : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels [#nvvm.target<chip = "sm_80">] {
  gpu.func @roles_on_ampere() kernel
      attributes {known_block_size = array<i32: 128, 1, 1>} {
    // expected-error @below {{need the mbarriers of sm_90, and the target is sm_80; use 'static' or 'grid'}}
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) {warps = array<i32: 0, 4>} : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels [#nvvm.target<chip = "sm_80">] {
  // expected-error @below {{has a cluster shape, which sm_80 cannot launch}}
  gpu.func @cluster_on_ampere() kernel
      attributes {known_cluster_size = array<i32: 2, 1, 1>} {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels [#nvvm.target<chip = "sm_80">] {
  gpu.func @dependent_on_ampere() kernel {
    // expected-error @below {{has 'dependent_launch', which sm_80 lacks}}
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) {dependent_launch} : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels [#nvvm.target<chip = "sm_90">] {
  gpu.func @raw_on_hopper(%r: i128) kernel {
    // expected-error @below {{needs sm_100 or later}}
    %won = "clc.is_canceled"(%r) : (i128) -> i1
    gpu.return
  }
}

// -----

gpu.module @kernels [#nvvm.target<chip = "sm_120">] {
  gpu.func @plain_multicast(%p: !llvm.ptr<3>) kernel {
    // expected-error @below {{cannot multicast on sm_120; compile for sm_120a or sm_120f}}
    "clc.try_cancel"(%p, %p) {multicast} : (!llvm.ptr<3>, !llvm.ptr<3>) -> ()
    gpu.return
  }
}

// -----

func.func @not_outlined(%n: index) {
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %n, %gy = %n, %gz = %n)
             threads(%tx, %ty, %tz) in (%sx = %n, %sy = %n, %sz = %n) {
    // expected-error @below {{run --gpu-kernel-outlining first}}
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.terminator
  }
  return
}

// -----

module attributes {gpu.container_module} {
  gpu.module @kernels [#nvvm.target<chip = "sm_100a">] {
    gpu.func @unaware() kernel {
      "clc.persistent_loop"() ({
      ^bb0(%x: index, %y: index, %z: index):
        "clc.yield"() : () -> ()
      }) : () -> ()
      gpu.return
    }
  }
  func.func @launches_clusters(%n: index) {
    // expected-error @below {{give the kernel a 'known_cluster_size'}}
    gpu.launch_func @kernels::@unaware clusters in (%n, %n, %n)
        blocks in (%n, %n, %n) threads in (%n, %n, %n)
    return
  }
}
