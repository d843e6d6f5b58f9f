// RUN: clc-opt %s --split-input-file --verify-diagnostics

gpu.module @kernels {
  gpu.func @nested() kernel {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      // expected-error @below {{is nested in another persistent loop}}
      "clc.persistent_loop"() ({
      ^bb0(%i: index, %j: index, %k: index):
        "clc.yield"() : () -> ()
      }) : () -> ()
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @runs_twice(%n: index) kernel {
    scf.for %i = %n to %n step %n {
      // expected-error @below {{is inside 'scf.for', so it can run twice}}
      "clc.persistent_loop"() ({
      ^bb0(%x: index, %y: index, %z: index):
        "clc.yield"() : () -> ()
      }) : () -> ()
    }
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @cycle(%c: i1) kernel {
    cf.br ^again
    ^again:
    // expected-error @below {{is in a cycle of branches}}
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) : () -> ()
    cf.cond_br %c, ^again, ^done
    ^done:
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @two_loops() kernel {
    // expected-error @below {{is one of 2 loops in its kernel}}
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) : () -> ()
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @thread_condition() kernel {
    %t = gpu.thread_id x
    %c32 = arith.constant 32 : index
    %low = arith.cmpi ult, %t, %c32 : index
    scf.if %low {
      // expected-error @below {{is under a condition that may differ between threads}}
      "clc.persistent_loop"() ({
      ^bb0(%x: index, %y: index, %z: index):
        "clc.yield"() : () -> ()
      }) : () -> ()
    }
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @loaded_condition(%flag: memref<i1>) kernel {
    %c = memref.load %flag[] : memref<i1>
    scf.if %c {
      // expected-error @below {{is under a condition that may differ}}
      "clc.persistent_loop"() ({
      ^bb0(%x: index, %y: index, %z: index):
        "clc.yield"() : () -> ()
      }) : () -> ()
    }
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @returns_first() kernel {
    %t = gpu.thread_id x
    %c32 = arith.constant 32 : index
    %low = arith.cmpi ult, %t, %c32 : index
    // expected-error @below {{lets some threads skip the persistent loop}}
    cf.cond_br %low, ^work, ^done
    ^work:
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) : () -> ()
    cf.br ^done
    ^done:
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @id_before() kernel {
    // expected-error @below {{is outside the persistent loop, where a block has no tile}}
    %b = gpu.block_id x
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %sum = arith.addi %b, %x : index
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @id_after(%out: memref<i32>) kernel {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) : () -> ()
    // expected-error @below {{is outside the persistent loop}}
    %b = nvvm.read.ptx.sreg.ctaid.y : i32
    memref.store %b, %out[] : memref<i32>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  func.func @inner() -> index {
    // expected-error @below {{is in a function that a persistent kernel calls}}
    %b = gpu.block_id x
    return %b : index
  }
  func.func @outer() -> index {
    %b = func.call @inner() : () -> index
    return %b : index
  }
  gpu.func @id_in_callee() kernel {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %b = func.call @outer() : () -> index
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @id_in_asm() kernel {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      // expected-error @below {{reads '%ctaid', which would see the launch and not the tile}}
      %b = llvm.inline_asm "mov.u32 $0, %ctaid.x;", "=r" : () -> i32
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @returns_in_asm() kernel {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      // expected-error @below {{ends the thread before its persistent loop is done}}
      llvm.inline_asm has_side_effects "ret;", "" : () -> ()
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @exits() kernel {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      // expected-error @below {{ends the thread before its persistent loop is done}}
      nvvm.exit
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @signals_early() kernel {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      // expected-error @below {{would signal on the worker's first tile}}
      nvvm.griddepcontrol launch_dependents
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @second_scheduler(%p: !llvm.ptr<3>) kernel {
    // expected-error @below {{would take tiles from the kernel's persistent loop}}
    "clc.try_cancel"(%p, %p) : (!llvm.ptr<3>, !llvm.ptr<3>) -> ()
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @misses_barrier() kernel {
    %t = gpu.thread_id x
    %c32 = arith.constant 32 : index
    %low = arith.cmpi ult, %t, %c32 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      // expected-error @below {{lets some threads end the tile before a barrier}}
      cf.cond_br %low, ^work, ^done
      ^work:
      gpu.barrier
      cf.br ^done
      ^done:
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @count_without_loop(%n: index) kernel {
    // expected-error @below {{has no 'clc.persistent_loop' to limit}}
    "clc.tile_count"(%n) : (index) -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @count_after_loop(%n: index) kernel {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) : () -> ()
    // expected-error @below {{must come before the loop}}
    "clc.tile_count"(%n) : (index) -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @count_per_thread() kernel {
    %t = gpu.thread_id x
    // expected-error @below {{has a count that differs between threads}}
    "clc.tile_count"(%t) : (index) -> ()
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @runs_and_batches() kernel {
    // expected-error @below {{'even_tiles' claims long runs in place of batches}}
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) {even_tiles, max_batch = 2 : i32} : () -> ()
    gpu.return
  }
}
