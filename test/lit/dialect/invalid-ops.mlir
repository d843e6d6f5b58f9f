// RUN: clc-opt %s --split-input-file --verify-diagnostics

gpu.module @kernels {
  gpu.func @unwanted_region() kernel {
    // expected-error @below {{'clc.bulk_commit' op takes no region; remove it}}
    "clc.bulk_commit"() ({}) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @misspelt_op() kernel {
    // expected-error @below {{is not in the clc dialect; did you mean 'clc.persistent_loop'?}}
    "clc.persistant_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @misspelt_attribute() kernel {
    // expected-error @below {{has no attribute 'swizle'; did you mean 'swizzle'?}}
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) {swizle = 4 : i32} : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @attribute_type() kernel {
    // expected-error @below {{expects 'swizzle' to be an i32 from 1 to 2147483647, found 4 : i64}}
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) {swizzle = 4} : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @attribute_range() kernel {
    // expected-error @below {{expects 'stages' to be an i32 from 1 to 16, found 0 : i32}}
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) {stages = 0 : i32} : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @attribute_choice() kernel {
    // expected-error @below {{expects 'claim' to be one of "early", "late", found "soon"}}
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) {claim = "soon"} : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @property() kernel {
    // expected-error @below {{takes attributes, not properties}}
    "clc.persistent_loop"() <{swizzle = 4 : i32}> ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  // expected-error @below {{did you mean 'clc.dynamic_shared_memory'?}}
  gpu.func @misspelt_kernel_attribute() kernel
      attributes {clc.dynamic_shared_memroy = 4 : i32} {

    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @block_arguments() kernel {
    // expected-error @below {{expects block arguments (index, index, index), the tile's x, y and z and then the carried values, found (index)}}
    "clc.persistent_loop"() ({
    ^bb0(%x: index):
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @result_types(%a: f32) kernel {
    // expected-error @below {{expects results of its operands' types (f32), found ()}}
    "clc.persistent_loop"(%a) ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) : (f32) -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @yield_types() kernel {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      // expected-error @below {{expects the loop's carried types (), found (index)}}
      "clc.yield"(%x) : (index) -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @no_yield() kernel {
    // expected-error @below {{ends in neither 'clc.yield' nor a branch}}
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %one = arith.constant 1 : i32
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @no_block() kernel {
    // expected-error @below {{has an empty region}}
    "clc.persistent_loop"() ({}) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @stray_yield() kernel {
    // expected-error @below {{must be the last op of a block directly inside 'clc.persistent_loop'}}
    "clc.yield"() : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @use_before_definition() kernel {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      // expected-error @below {{uses operand #1 before its definition}}
      %a = arith.addi %x, %b : index
      %b = arith.addi %x, %y : index
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @nested_use_before_definition(%c: i1) kernel {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      scf.if %c {
        // expected-error @below {{uses operand #0 before its definition}}
        %a = arith.addi %b, %x : index
      }
      %b = arith.addi %x, %y : index
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

func.func @not_a_kernel() {
  // expected-error @below {{must be directly in a kernel}}
  "clc.persistent_loop"() ({
  ^bb0(%x: index, %y: index, %z: index):
    "clc.yield"() : () -> ()
  }) : () -> ()
  return
}

// -----

gpu.module @kernels {
  gpu.func @generic_slot(%p: !llvm.ptr) kernel {
    // expected-error @below {{expects operands (!llvm.ptr<3>, !llvm.ptr<3>), found (!llvm.ptr, !llvm.ptr)}}
    "clc.try_cancel"(%p, %p) : (!llvm.ptr, !llvm.ptr) -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @no_dim(%r: i128) kernel {
    // expected-error @below {{requires attribute 'dim', an i32 from 0 to 2}}
    %x = "clc.first_cta_id"(%r) : (i128) -> i32
    gpu.return
  }
}

// -----

gpu.module @kernels {
  // expected-error @below {{has cluster shape (4, 4, 2); use sizes of 1 or more, with at most 16 blocks}}
  gpu.func @large_cluster() kernel
      attributes {known_cluster_size = array<i32: 4, 4, 2>} {

    gpu.return
  }
}

// -----

gpu.module @kernels {
  // expected-error @below {{has block size (64, 32, 1)}}
  gpu.func @large_block() kernel
      attributes {known_block_size = array<i32: 64, 32, 1>} {

    gpu.return
  }
}
