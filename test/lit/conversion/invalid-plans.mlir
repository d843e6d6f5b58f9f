// RUN: clc-opt %s --clc-lower-persistent-loop='target=sm_90' --split-input-file --verify-diagnostics

gpu.module @kernels {
  gpu.func @bounds_from_a_slot(%out: memref<?xindex>, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %slot = memref.alloca() : memref<index>
      memref.store %n, %slot[] : memref<index>
      // expected-error @below {{use only the tile, the arguments, and scalar loads ahead of any write}}
      %end = memref.load %slot[] : memref<index>
      %from, %to = "clc.split_range"(%c0, %end, %c1) : (index, index, index) -> (index, index)
      scf.for %i = %from to %to step %c1 {
        memref.store %x, %out[%i] : memref<?xindex>
      }
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @split_in_a_loop(%out: memref<?xindex>, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      scf.for %j = %c0 to %n step %c1 {
        // expected-error @below {{split the outer loop's}}
        %from, %to = "clc.split_range"(%c0, %n, %c1) : (index, index, index) -> (index, index)
      }
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @two_splits(%out: memref<?xindex>, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %from, %to = "clc.split_range"(%c0, %n, %c1) : (index, index, index) -> (index, index)
      // expected-error @below {{a tile has one range, so merge them}}
      %a, %b = "clc.split_range"(%c0, %n, %c1) : (index, index, index) -> (index, index)
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @no_step(%out: memref<?xindex>, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      // expected-error @below {{give it a positive one}}
      %from, %to = "clc.split_range"(%c0, %n, %c0) : (index, index, index) -> (index, index)
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @join_without_a_split(%out: memref<?xindex>, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      // expected-error @below {{has no 'clc.split_range' whose pieces it could join; add one}}
      %sum = "clc.join_pieces"(%n) : (index) -> index
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @combine_of_other_types(%out: memref<?xindex>, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %from, %to = "clc.split_range"(%c0, %n, %c1) : (index, index, index) -> (index, index)
      %part = scf.for %i = %from to %to step %c1 iter_args(%s = %c0) -> index {
        %next = arith.addi %s, %i : index
        scf.yield %next : index
      }
      // expected-error @below {{all of a, then all of b}}
      %sum = "clc.join_pieces"(%part) ({
      ^bb0(%c: index):
        "clc.yield"(%c) : (index) -> ()
      }) : (index) -> index
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @combine_with_an_effect(%out: memref<?xindex>, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %from, %to = "clc.split_range"(%c0, %n, %c1) : (index, index, index) -> (index, index)
      %part = scf.for %i = %from to %to step %c1 iter_args(%s = %c0) -> index {
        %next = arith.addi %s, %i : index
        scf.yield %next : index
      }
      %sum = "clc.join_pieces"(%part) ({
      ^bb0(%a: index, %b: index):
        // expected-error @below {{compute only from its arguments there}}
        %c = memref.load %out[%a] : memref<?xindex>
        "clc.yield"(%c) : (index) -> ()
      }) : (index) -> index
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @sum_from_one_in_a_slot(%out: memref<?xindex>, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %from, %to = "clc.split_range"(%c0, %n, %c1) : (index, index, index) -> (index, index)
      %slot = memref.alloca() : memref<index>
      memref.store %c1, %slot[] : memref<index>
      // expected-error @below {{start it from the join's identity}}
      scf.for %i = %from to %to step %c1 {
        %s = memref.load %slot[] : memref<index>
        %next = arith.addi %s, %i : index
        memref.store %next, %slot[] : memref<index>
      }
      %part = memref.load %slot[] : memref<index>
      %sum = "clc.join_pieces"(%part) : (index) -> index
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @sum_of_the_whole_range(%out: memref<?xindex>, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      // expected-error @below {{neither result of this split is used}}
      %from, %to = "clc.split_range"(%c0, %n, %c1) : (index, index, index) -> (index, index)
      %part = scf.for %i = %c0 to %n step %c1 iter_args(%s = %c0) -> index {
        %next = arith.addi %s, %i : index
        scf.yield %next : index
      }
      %sum = "clc.join_pieces"(%part) : (index) -> index
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @running_sum(%out: memref<?xindex>, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %from, %to = "clc.split_range"(%c0, %n, %c1) : (index, index, index) -> (index, index)
      %part = scf.for %i = %from to %to step %c1 iter_args(%s = %c0) -> index {
        // expected-error @below {{work it out from the loop's index}}
        memref.store %s, %out[%i] : memref<?xindex>
        %next = arith.addi %s, %i : index
        scf.yield %next : index
      }
      %sum = "clc.join_pieces"(%part) : (index) -> index
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @counter_in_a_slot(%out: memref<?xindex>, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %from, %to = "clc.split_range"(%c0, %n, %c1) : (index, index, index) -> (index, index)
      %slot = memref.alloca() : memref<index>
      memref.store %c0, %slot[] : memref<index>
      scf.for %i = %from to %to step %c1 {
        %k = memref.load %slot[] : memref<index>
        // expected-error @below {{work it out from the loop's index}}
        memref.store %k, %out[%i] : memref<?xindex>
        %next = arith.addi %k, %c1 : index
        memref.store %next, %slot[] : memref<index>
      }
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @loop_of_branches(%out: memref<?xindex>, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      // expected-error @below {{write a `for` from one result to the other}}
      %from, %to = "clc.split_range"(%c0, %n, %c1) : (index, index, index) -> (index, index)
      cf.br ^head(%from : index)
    ^head(%i: index):
      %next = arith.addi %i, %c1 : index
      %more = arith.cmpi slt, %next, %to : index
      cf.cond_br %more, ^head(%next : index), ^done
    ^done:
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @barrier_of_the_join(%out: memref<?xindex>, %n: index) kernel
      attributes {known_block_size = array<i32: 32, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %from, %to = "clc.split_range"(%c0, %n, %c1) : (index, index, index) -> (index, index)
      %part = scf.for %i = %from to %to step %c1 iter_args(%s = %c0) -> index {
        %next = arith.addi %s, %i : index
        scf.yield %next : index
      }
      %id = arith.constant 15 : i32
      %count = arith.constant 32 : i32
      // expected-error @below {{which a join in a warp role needs; use another}}
      nvvm.barrier id = %id number_of_threads = %count
      %computed = arith.index_cast %n : index to i32
      nvvm.barrier id = %computed number_of_threads = %count
      %sum = "clc.join_pieces"(%part) : (index) -> index
      "clc.yield"() : () -> ()
    }) {warps = array<i32: 0, 1>} : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @grid_order(%out: memref<?xindex>, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      // expected-error @below {{leave `order` out}}
      %from, %to = "clc.split_range"(%c0, %n, %c1) : (index, index, index) -> (index, index)
      scf.for %i = %from to %to step %c1 {
        memref.store %x, %out[%i] : memref<?xindex>
      }
      "clc.yield"() : () -> ()
    }) {order = "grid"} : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @no_loop(%n: index) kernel {
    // expected-error @below {{put the tile's code in one}}
    "clc.tile_cost"(%n) : (index) -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  func.func @part_of(%n: index) {
    // expected-error @below {{must be directly in a kernel}}
    %from, %to = "clc.split_range"(%n, %n, %n) : (index, index, index) -> (index, index)
    return
  }
}
