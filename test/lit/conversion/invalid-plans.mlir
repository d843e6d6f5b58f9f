// RUN: clc-opt %s --clc-lower-persistent-loop='target=sm_90' --split-input-file --verify-diagnostics

gpu.module @kernels {
  gpu.func @store_for_each_piece(%out: memref<?xindex>, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %from, %to = "clc.split_range"(%c0, %n, %c1) : (index, index, index) -> (index, index)
      %part = scf.for %i = %from to %to step %c1 iter_args(%s = %c0) -> index {
        %next = arith.addi %s, %i : index
        scf.yield %next : index
      }
      // expected-error @below {{move it after a 'clc.join_pieces'}}
      memref.store %part, %out[%x] : memref<?xindex>
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @exchange_for_each_piece(%out: memref<?xi64>, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %from, %to = "clc.split_range"(%c0, %n, %c1) : (index, index, index) -> (index, index)
      %part = scf.for %i = %from to %to step %c1 iter_args(%s = %c0) -> index {
        %next = arith.addi %s, %i : index
        scf.yield %next : index
      }
      %word = arith.index_cast %part : index to i64
      // expected-error @below {{move it after a 'clc.join_pieces'}}
      %old = memref.atomic_rmw assign %word, %out[%x] : (i64, memref<?xi64>) -> i64
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @count_for_each_piece(%out: memref<?xi64>, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %from, %to = "clc.split_range"(%c0, %n, %c1) : (index, index, index) -> (index, index)
      %word = arith.index_cast %c1 : index to i64
      // expected-error @below {{move it after a 'clc.join_pieces'}}
      %old = memref.atomic_rmw addi %word, %out[%x] : (i64, memref<?xi64>) -> i64
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @bounds_of_a_thread(%out: memref<?xindex>, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %t = gpu.thread_id x
      // expected-error @below {{add the thread's offset to the piece's start}}
      %from, %to = "clc.split_range"(%t, %n, %c1) : (index, index, index) -> (index, index)
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @bounds_from_a_slot(%out: memref<?xindex>, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %slot = memref.alloca() : memref<index>
      memref.store %n, %slot[] : memref<index>
      %end = memref.load %slot[] : memref<index>
      // expected-error @below {{use only the tile, the arguments, and scalar loads ahead of any write}}
      %from, %to = "clc.split_range"(%c0, %end, %c1) : (index, index, index) -> (index, index)
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @count_from_zero(%out: memref<?xindex>, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %from, %to = "clc.split_range"(%c0, %n, %c1) : (index, index, index) -> (index, index)
      %length = arith.subi %to, %from : index
      scf.for %i = %c0 to %length step %c1 {
        // expected-error @below {{add the start to the count}}
        memref.store %x, %out[%i] : memref<?xindex>
      }
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @one_end_of_the_piece(%out: memref<?xindex>, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      // expected-error @below {{loop from one to the other}}
      %from, %to = "clc.split_range"(%c0, %n, %c1) : (index, index, index) -> (index, index)
      %part = scf.for %i = %from to %n step %c1 iter_args(%s = %c0) -> index {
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
  gpu.func @another_step(%out: memref<?xindex>, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %from, %to = "clc.split_range"(%c0, %n, %c1) : (index, index, index) -> (index, index)
      // expected-error @below {{give the split the loop's step}}
      %part = scf.for %i = %from to %to step %n iter_args(%s = %c0) -> index {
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
  gpu.func @join_under_a_branch(%out: memref<?xindex>, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %from, %to = "clc.split_range"(%c0, %n, %c1) : (index, index, index) -> (index, index)
      %part = scf.for %i = %from to %to step %c1 iter_args(%s = %c0) -> index {
        %next = arith.addi %s, %i : index
        scf.yield %next : index
      }
      %is_first = arith.cmpi eq, %x, %c0 : index
      scf.if %is_first {
        // expected-error @below {{move it to the end of the tile's top level}}
        %sum = "clc.join_pieces"(%part) : (index) -> index
      }
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @return_of_a_thread(%out: memref<?xindex>, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %from, %to = "clc.split_range"(%c0, %n, %c1) : (index, index, index) -> (index, index)
      %part = scf.for %i = %from to %to step %c1 iter_args(%s = %c0) -> index {
        %next = arith.addi %s, %i : index
        scf.yield %next : index
      }
      %t = gpu.thread_id x
      %is_first = arith.cmpi eq, %t, %c0 : index
      cf.cond_br %is_first, ^leave, ^stay
    ^leave:
      "clc.yield"() : () -> ()
    ^stay:
      // expected-error @below {{guard the work with the condition instead}}
      %sum = "clc.join_pieces"(%part) : (index) -> index
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @return_of_one_block(%out: memref<?xindex>, %n: index) kernel
      attributes {known_cluster_size = array<i32: 2, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %from, %to = "clc.split_range"(%c0, %n, %c1) : (index, index, index) -> (index, index)
      %part = scf.for %i = %from to %to step %c1 iter_args(%s = %c0) -> index {
        %next = arith.addi %s, %i : index
        scf.yield %next : index
      }
      %is_first = arith.cmpi eq, %x, %c0 : index
      cf.cond_br %is_first, ^leave, ^stay
    ^leave:
      "clc.yield"() : () -> ()
    ^stay:
      // expected-error @below {{guard the work with the condition instead}}
      %sum = "clc.join_pieces"(%part) : (index) -> index
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @return_of_a_piece(%out: memref<?xindex>, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %from, %to = "clc.split_range"(%c0, %n, %c1) : (index, index, index) -> (index, index)
      %part = scf.for %i = %from to %to step %c1 iter_args(%s = %c0) -> index {
        %next = arith.addi %s, %i : index
        scf.yield %next : index
      }
      %is_first = arith.cmpi eq, %from, %c0 : index
      cf.cond_br %is_first, ^leave, ^stay
    ^leave:
      "clc.yield"() : () -> ()
    ^stay:
      // expected-error @below {{every piece must get to it once}}
      %sum = "clc.join_pieces"(%part) : (index) -> index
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
  gpu.func @sum_from_one(%out: memref<?xindex>, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %from, %to = "clc.split_range"(%c0, %n, %c1) : (index, index, index) -> (index, index)
      // expected-error @below {{start from zero, and add that after the join}}
      %part = scf.for %i = %from to %to step %c1 iter_args(%s = %c1) -> index {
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
  gpu.func @sum_from_one_with_a_combine(%out: memref<?xindex>, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %from, %to = "clc.split_range"(%c0, %n, %c1) : (index, index, index) -> (index, index)
      // expected-error @below {{start from zero, and add that after the join}}
      %part = scf.for %i = %from to %to step %c1 iter_args(%s = %c1) -> index {
        %next = arith.addi %s, %i : index
        scf.yield %next : index
      }
      %sum = "clc.join_pieces"(%part) ({
      ^bb0(%a: index, %b: index):
        %c = arith.addi %a, %b : index
        "clc.yield"(%c) : (index) -> ()
      }) : (index) -> index
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @sum_from_one_by_an_atomic(%out: memref<?xi64>, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %from, %to = "clc.split_range"(%c0, %n, %c1) : (index, index, index) -> (index, index)
      // expected-error @below {{start from zero, and add that after the join}}
      %part = scf.for %i = %from to %to step %c1 iter_args(%s = %c1) -> index {
        %next = arith.addi %s, %i : index
        scf.yield %next : index
      }
      %word = arith.index_cast %part : index to i64
      %old = memref.atomic_rmw addi %word, %out[%x] : (i64, memref<?xi64>) -> i64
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
      // expected-error @below {{start from zero, and add that after the join}}
      memref.store %c1, %slot[] : memref<index>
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
      // expected-error @below {{has neither result used, so pieces overlap}}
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
  gpu.func @result_past_the_join(%out: memref<?xindex>, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %from, %to = "clc.split_range"(%c0, %n, %c1) : (index, index, index) -> (index, index)
      %part = scf.for %i = %from to %to step %c1 iter_args(%s = %c0) -> index {
        %next = arith.addi %s, %i : index
        scf.yield %next : index
      }
      %sum = "clc.join_pieces"(%part) : (index) -> index
      // expected-error @below {{pass that value through the join too}}
      memref.store %part, %out[%x] : memref<?xindex>
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @result_past_the_join_in_memory(%out: memref<?xindex>, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %from, %to = "clc.split_range"(%c0, %n, %c1) : (index, index, index) -> (index, index)
      %part = scf.for %i = %from to %to step %c1 iter_args(%s = %c0) -> index {
        %next = arith.addi %s, %i : index
        scf.yield %next : index
      }
      %slot = memref.alloca() : memref<index>
      memref.store %part, %slot[] : memref<index>
      %sum = "clc.join_pieces"(%part) : (index) -> index
      // expected-error @below {{load that before the join, and pass it through}}
      %again = memref.load %slot[] : memref<index>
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
        memref.store %s, %out[%i] : memref<?xindex>
        // expected-error @below {{work it out from the loop's index}}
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
  gpu.func @doubling_address(%out: memref<?xindex>, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %from, %to = "clc.split_range"(%c0, %n, %c1) : (index, index, index) -> (index, index)
      %last = scf.for %i = %from to %to step %c1 iter_args(%at = %c1) -> index {
        %seen = memref.load %out[%at] : memref<?xindex>
        // expected-error @below {{work it out from the loop's index}}
        %next = arith.addi %at, %at : index
        scf.yield %next : index
      }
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
        memref.store %k, %out[%i] : memref<?xindex>
        %next = arith.addi %k, %c1 : index
        // expected-error @below {{work it out from the loop's index}}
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
      %from, %to = "clc.split_range"(%c0, %n, %c1) : (index, index, index) -> (index, index)
      cf.br ^head(%from : index)
    ^head(%i: index):
      %next = arith.addi %i, %c1 : index
      %more = arith.cmpi slt, %next, %to : index
      // expected-error @below {{only a counted loop can; use a `for`}}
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
