website:
  sidebar:
    contents:
      - text: Start here
        href: index.ipynb
      - section: Tutorials
        contents:
          - examples/first_surrogate.ipynb
          - examples/12_pinn.ipynb
          - examples/12a_ddpinn.ipynb
          - examples/12b_ddpinn_vs_pirnn.ipynb
          - examples/fitting_to_measurements.ipynb
          - examples/observer.ipynb
          - examples/hybrid_world_models.ipynb
          - examples/your_own_simulator.ipynb
          - examples/closing_the_loop.ipynb
      - which_tool.ipynb
      - section: Reference
        contents:
          - section: systems
            contents:
              - systems/index.ipynb
              - systems/system.ipynb
              - systems/mechanics.ipynb
              - systems/digester/model.ipynb
              - systems/fitting/fit.ipynb
              - section: Internals
                contents:
                  - engine/tracing.ipynb
                  - engine/graph.ipynb
                  - engine/native.ipynb
                  - engine/backends.ipynb
                  - engine/solvers.ipynb
                  - systems/runs.ipynb
                  - systems/digester/constants.ipynb
                  - systems/digester/equations.ipynb
                  - systems/digester/coordinates.ipynb
                  - systems/fitting/shooting.ipynb
                  - systems/fitting/descent.ipynb
                  - systems/fitting/search.ipynb
                  - systems/fitting/uncertainty.ipynb
          - section: tsdata
            contents:
              - tsdata/index.ipynb
              - tsdata/record.ipynb
              - tsdata/reading.ipynb
              - tsdata/loaders.ipynb
              - tsdata/recordings.ipynb
              - section: Internals
                contents:
                  - tsdata/columns.ipynb
                  - tsdata/sheets.ipynb
                  - tsdata/arrays.ipynb
                  - tsdata/timebase.ipynb
          - section: models
            contents:
              - models/index.ipynb
              - models/layers.ipynb
              - models/recurrent.ipynb
              - models/gru.ipynb
              - models/seeding.ipynb
              - section: Internals
                contents:
                  - models/gru_kernels.ipynb
          - section: training
            contents:
              - training/index.ipynb
              - training/learner.ipynb
              - training/rnn.ipynb
              - training/losses.ipynb
              - training/schedules.ipynb
              - training/batches.ipynb
              - training/soap.ipynb
              - training/checkpoint.ipynb
              - training/distributed.ipynb
              - section: Internals
                contents:
                  - training/fit.ipynb
                  - training/progress.ipynb
                  - training/plots.ipynb
          - section: pinn
            contents:
              - pinn/index.ipynb
              - pinn/surrogate/fit.ipynb
              - pinn/surrogate/model.ipynb
              - pinn/surrogate/report.ipynb
              - pinn/ddpinn.ipynb
              - pinn/learners.ipynb
              - pinn/rollout.ipynb
              - pinn/pirnn.ipynb
              - pinn/losses.ipynb
              - pinn/differentiation.ipynb
              - pinn/signals.ipynb
              - section: Internals
                contents:
                  - pinn/surrogate/data.ipynb
                  - pinn/surrogate/checks.ipynb
                  - pinn/compiled.ipynb
                  - pinn/lanes.ipynb
                  - pinn/pirnn_compiled.ipynb
          - section: observer
            contents:
              - observer/index.ipynb
              - observer/learned/fit.ipynb
              - observer/streaming.ipynb
              - observer/screening.ipynb
              - observer/learned/observer.ipynb
              - observer/filters/ukf.ipynb
              - observer/digester/ukf.ipynb
              - observer/fusion.ipynb
              - observer/smoother/fit.ipynb
              - observer/digester/benchmark.ipynb
              - observer/digester/scoring.ipynb
              - observer/digester/datasets.ipynb
              - observer/digester/pinn_data.ipynb
              - observer/digester/pretraining.ipynb
              - observer/learned/adaptation.ipynb
              - observer/digester/sliding.ipynb
              - observer/digester/torch_model.ipynb
              - section: Internals
                contents:
                  - observer/learned/network.ipynb
                  - observer/learned/step.ipynb
                  - observer/learned/familiarity.ipynb
                  - systems/scenarios.ipynb
                  - observer/learned/supervised.ipynb
                  - observer/digester/selfsup.ipynb
                  - observer/filters/unscented.ipynb
                  - observer/filters/model.ipynb
                  - observer/filters/innovations.ipynb
                  - observer/smoother/network.ipynb
                  - observer/smoother/loss.ipynb
          - section: world
            contents:
              - world/index.ipynb
              - world/fit.ipynb
              - world/model.ipynb
              - world/gate.ipynb
              - world/environment.ipynb
              - world/sources.ipynb
              - world/envs/oregonator.ipynb
              - world/envs/euler.ipynb
              - world/envs/ball.ipynb
              - world/evaluation.ipynb
              - world/baselines.ipynb
              - world/plots.ipynb
              - section: Internals
                contents:
                  - world/layout.ipynb
                  - world/twins.ipynb
                  - world/networks.ipynb
                  - world/unet.ipynb
                  - world/learner.ipynb
                  - world/metrics.ipynb
                  - world/saving.ipynb
          - section: export
            contents:
              - export/index.ipynb
              - export/onnx_file.ipynb
              - export/casadi_function.ipynb
              - section: Internals
                contents:
                  - export/extras.ipynb
          - catalog.ipynb
          - demo.ipynb
          - section: Internals
            contents:
              - storage.ipynb
              - arrays.ipynb
              - parallel.ipynb
              - package.ipynb
      - benchmarks.qmd
      - limits.ipynb
      - contributing.ipynb
