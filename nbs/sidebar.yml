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
              - systems/adm1_model.ipynb
              - systems/fitting.ipynb
              - section: Internals
                contents:
                  - systems/tracing.ipynb
                  - systems/graph.ipynb
                  - systems/native.ipynb
                  - systems/backends.ipynb
                  - systems/solvers.ipynb
                  - systems/runs.ipynb
                  - systems/adm1_constants.ipynb
                  - systems/adm1_equations.ipynb
                  - systems/adm1_coordinates.ipynb
                  - systems/shooting.ipynb
                  - systems/descent.ipynb
                  - systems/search.ipynb
                  - systems/uncertainty.ipynb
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
              - pinn/surrogate_fit.ipynb
              - pinn/surrogate.ipynb
              - pinn/report.ipynb
              - pinn/ddpinn.ipynb
              - pinn/learners.ipynb
              - pinn/rollout.ipynb
              - pinn/pirnn.ipynb
              - pinn/losses.ipynb
              - pinn/differentiation.ipynb
              - pinn/signals.ipynb
              - section: Internals
                contents:
                  - pinn/surrogate_data.ipynb
                  - pinn/surrogate_checks.ipynb
                  - pinn/compiled.ipynb
                  - pinn/lanes.ipynb
                  - pinn/pirnn_compiled.ipynb
          - section: observer
            contents:
              - observer/index.ipynb
              - observer/fit.ipynb
              - observer/streaming.ipynb
              - observer/screening.ipynb
              - observer/learned.ipynb
              - observer/ukf.ipynb
              - observer/digester_ukf.ipynb
              - observer/fusion.ipynb
              - observer/smoother.ipynb
              - observer/benchmark.ipynb
              - observer/scoring.ipynb
              - observer/datasets.ipynb
              - observer/pinn_data.ipynb
              - observer/pretraining.ipynb
              - observer/adaptation.ipynb
              - observer/sliding.ipynb
              - observer/adm1_torch.ipynb
              - section: Internals
                contents:
                  - observer/network.ipynb
                  - observer/step.ipynb
                  - observer/familiarity.ipynb
                  - observer/scenarios.ipynb
                  - observer/supervised.ipynb
                  - observer/selfsup.ipynb
                  - observer/unscented.ipynb
                  - observer/filter_model.ipynb
                  - observer/innovations.ipynb
                  - observer/smoother_network.ipynb
                  - observer/smoother_loss.ipynb
          - section: world
            contents:
              - world/index.ipynb
              - world/fit.ipynb
              - world/model.ipynb
              - world/gate.ipynb
              - world/environment.ipynb
              - world/sources.ipynb
              - world/oregonator.ipynb
              - world/euler.ipynb
              - world/ball.ipynb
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
