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
          - examples/models_from_a_log.ipynb
          - examples/observer.ipynb
          - examples/your_own_digester.ipynb
          - examples/battery.ipynb
          - examples/hybrid_world_models.ipynb
          - examples/your_own_simulator.ipynb
          - examples/closing_the_loop.ipynb
          - examples/predictive_control.ipynb
      - which_tool.ipynb
      - section: Reference
        contents:
          - text: All names
            href: reference.ipynb
          - section: Systems
            contents:
              - systems/index.ipynb
              - systems/system.ipynb
              - systems/declared.ipynb
              - systems/coordinates.ipynb
              - systems/scenarios.ipynb
              - engine/terms.ipynb
              - systems/gradients.ipynb
              - systems/linear.ipynb
              - systems/mechanics.ipynb
              - systems/fields.ipynb
              - section: The digester
                contents:
                  - systems/digester/index.ipynb
                  - systems/digester/model.ipynb
                  - systems/digester/analysis.ipynb
                  - systems/digester/constants.ipynb
                  - systems/digester/plans.ipynb
                  - systems/digester/scenarios.ipynb
          - section: Measurements
            contents:
              - tsdata/index.ipynb
              - tsdata/record.ipynb
              - tsdata/reading.ipynb
              - tsdata/loaders.ipynb
              - tsdata/recordings.ipynb
          - section: Fitting
            contents:
              - systems/fitting/index.ipynb
              - systems/fitting/fit.ipynb
              - systems/fitting/result.ipynb
              - systems/fitting/constants.ipynb
              - systems/fitting/terms.ipynb
              - systems/blackbox/index.ipynb
              - systems/blackbox/fit.ipynb
          - section: Surrogates and PINNs
            contents:
              - pinn/index.ipynb
              - pinn/surrogate/index.ipynb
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
          - section: Observers
            contents:
              - observer/index.ipynb
              - observer/streaming.ipynb
              - observer/estimates.ipynb
              - observer/screening.ipynb
              - observer/fusion.ipynb
              - section: Filters
                contents:
                  - observer/filters/index.ipynb
                  - observer/filters/ukf.ipynb
                  - observer/filters/ekf.ipynb
                  - observer/filters/kalman.ipynb
                  - observer/filters/fit.ipynb
                  - observer/filters/allowance.ipynb
                  - observer/filters/smoothing.ipynb
              - section: Learned observers
                contents:
                  - observer/learned/index.ipynb
                  - observer/learned/fit.ipynb
                  - observer/learned/observer.ipynb
                  - observer/learned/recalibration.ipynb
                  - observer/learned/network.ipynb
                  - observer/learned/step.ipynb
              - section: The PINN smoother
                contents:
                  - observer/smoother/index.ipynb
                  - observer/smoother/fit.ipynb
              - section: The digester
                contents:
                  - observer/digester/index.ipynb
                  - observer/digester/benchmark.ipynb
                  - observer/digester/scoring.ipynb
                  - observer/digester/ukf.ipynb
                  - observer/digester/datasets.ipynb
                  - observer/digester/pinn_data.ipynb
                  - observer/digester/pretraining.ipynb
                  - observer/digester/selfsup.ipynb
                  - observer/digester/sliding.ipynb
                  - observer/digester/torch_model.ipynb
          - section: World models
            contents:
              - world/index.ipynb
              - world/fit.ipynb
              - world/model.ipynb
              - world/gate.ipynb
              - world/familiar.ipynb
              - world/coarse.ipynb
              - world/environment.ipynb
              - world/layout.ipynb
              - world/physics.ipynb
              - world/sources.ipynb
              - world/stored.ipynb
              - world/evaluation.ipynb
              - world/plots.ipynb
              - world/jumps.ipynb
              - world/metrics.ipynb
              - world/networks.ipynb
              - world/unet.ipynb
              - world/learner.ipynb
              - section: Environments
                contents:
                  - world/envs/index.ipynb
                  - world/envs/oregonator.ipynb
                  - world/envs/euler.ipynb
                  - world/envs/ball.ipynb
          - section: Saving and export
            contents:
              - catalog/index.ipynb
              - export/index.ipynb
              - export/c_code.ipynb
              - export/fmu.ipynb
              - export/onnx_file.ipynb
              - export/casadi_function.ipynb
          - section: Networks
            contents:
              - models/index.ipynb
              - models/layers.ipynb
              - models/trained.ipynb
              - models/recurrent.ipynb
              - models/gru.ipynb
              - models/seeding.ipynb
          - section: Training
            contents:
              - training/index.ipynb
              - training/learner.ipynb
              - training/fit.ipynb
              - training/losses.ipynb
              - training/batches.ipynb
              - training/soap.ipynb
              - training/progress.ipynb
              - training/checkpoint.ipynb
              - training/distributed.ipynb
          - section: Reports and guards
            contents:
              - report.ipynb
              - guard.ipynb
      - benchmarks.qmd
      - limits.ipynb
      - section: Internals
        contents:
          - contributing.ipynb
          - section: Engine
            contents:
              - engine/index.ipynb
              - engine/tracing.ipynb
              - engine/term.ipynb
              - engine/graph.ipynb
              - engine/derivatives.ipynb
              - engine/backends.ipynb
              - engine/latex.ipynb
              - engine/values.ipynb
              - engine/code.ipynb
              - engine/functions.ipynb
              - engine/native.ipynb
              - engine/emit.ipynb
              - engine/vectors.ipynb
              - engine/calling.ipynb
              - engine/c_source.ipynb
              - engine/switches.ipynb
              - engine/boundaries.ipynb
              - engine/problem.ipynb
              - engine/sparse.ipynb
              - engine/dense.ipynb
              - engine/steps.ipynb
              - engine/control.ipynb
              - engine/events.ipynb
              - engine/surfaces.ipynb
              - engine/integrator.ipynb
              - engine/job.ipynb
              - engine/solver.ipynb
              - engine/sensitivities.ipynb
          - section: Systems
            contents:
              - systems/traced.ipynb
              - systems/digester/equations.ipynb
              - systems/digester/coordinates.ipynb
              - systems/runs.ipynb
              - systems/points.ipynb
              - systems/quick_step.ipynb
          - section: Measurements
            contents:
              - tsdata/columns.ipynb
              - tsdata/header.ipynb
              - tsdata/sheets.ipynb
              - tsdata/text.ipynb
              - tsdata/workbooks.ipynb
              - tsdata/arrays.ipynb
              - tsdata/clocks.ipynb
              - tsdata/stamps.ipynb
              - tsdata/series.ipynb
              - tsdata/timebase.ipynb
          - section: Fitting constants
            contents:
              - systems/fitting/priors.ipynb
              - systems/fitting/figure.ipynb
              - systems/fitting/prediction.ipynb
              - systems/fitting/arguments.ipynb
              - systems/fitting/task.ipynb
              - systems/fitting/shooting.ipynb
              - systems/fitting/delays.ipynb
              - systems/fitting/jacobian.ipynb
              - systems/fitting/descent.ipynb
              - systems/fitting/starting.ipynb
              - systems/fitting/search.ipynb
              - systems/fitting/outliers.ipynb
              - systems/fitting/cleaning.ipynb
              - systems/fitting/noise.ipynb
              - systems/fitting/missing.ipynb
              - systems/fitting/diagnostics.ipynb
              - systems/fitting/uncertainty.ipynb
              - systems/fitting/combinations.ipynb
              - systems/fitting/rivals.ipynb
              - systems/fitting/progress.ipynb
          - section: Black boxes
            contents:
              - systems/blackbox/kernels.ipynb
              - systems/blackbox/model.ipynb
              - systems/blackbox/data.ipynb
              - systems/blackbox/sketch.ipynb
              - systems/blackbox/refine.ipynb
              - systems/blackbox/linear.ipynb
              - systems/blackbox/start.ipynb
              - systems/blackbox/effort.ipynb
              - systems/blackbox/search.ipynb
              - systems/blackbox/prepare.ipynb
              - systems/blackbox/equations.ipynb
          - section: Surrogates and PINNs
            contents:
              - pinn/surrogate/data.ipynb
              - pinn/surrogate/small.ipynb
              - pinn/surrogate/runs.ipynb
              - pinn/surrogate/basis.ipynb
              - pinn/surrogate/rollouts.ipynb
              - pinn/surrogate/reduced.ipynb
              - pinn/surrogate/rest.ipynb
              - pinn/surrogate/checks.ipynb
              - pinn/surrogate/guarded.ipynb
              - pinn/surrogate/runner.ipynb
              - pinn/surrogate/maps.ipynb
              - pinn/surrogate/gradients.ipynb
              - pinn/compiled.ipynb
              - pinn/dense.ipynb
              - pinn/lanes.ipynb
              - pinn/pirnn_compiled.ipynb
          - section: Observers
            contents:
              - observer/core.ipynb
              - observer/journal.ipynb
              - section: Filters
                contents:
                  - observer/filters/backward.ipynb
                  - observer/filters/unscented.ipynb
                  - observer/filters/model.ipynb
                  - observer/filters/priors.ipynb
                  - observer/filters/mixture.ipynb
                  - observer/filters/plan.ipynb
                  - observer/filters/predict.ipynb
                  - observer/filters/update.ipynb
                  - observer/filters/innovations.ipynb
                  - observer/filters/step.ipynb
                  - observer/filters/machine.ipynb
                  - observer/filters/live.ipynb
                  - observer/filters/belief.ipynb
                  - observer/filters/waking.ipynb
                  - observer/filters/trials.ipynb
                  - observer/filters/tuning.ipynb
              - section: Learned observers
                contents:
                  - observer/learned/forecast.ipynb
                  - observer/learned/adaptation.ipynb
                  - observer/learned/recurrence.ipynb
                  - observer/learned/familiarity.ipynb
                  - observer/learned/compiled.ipynb
                  - observer/learned/simulation.ipynb
                  - observer/learned/batches.ipynb
                  - observer/learned/supervised.ipynb
              - section: The PINN smoother
                contents:
                  - observer/smoother/window.ipynb
                  - observer/smoother/network.ipynb
                  - observer/smoother/loss.ipynb
          - section: World models
            contents:
              - world/files.ipynb
              - world/head.ipynb
              - world/resampling.ipynb
              - world/choice.ipynb
              - world/calibration.ipynb
          - section: Saving and export
            contents:
              - catalog/upgrades.ipynb
              - catalog/version_2.ipynb
              - storage.ipynb
              - export/c_system.ipynb
              - export/c_surrogate.ipynb
              - export/c_estimators.ipynb
              - export/c_delays.ipynb
              - export/c_model.ipynb
              - export/c_files.ipynb
              - export/fmu_source.ipynb
          - section: Networks and training
            contents:
              - models/gru_kernels.ipynb
              - training/stepper.ipynb
          - section: Utilities
            contents:
              - demo.ipynb
              - arrays.ipynb
              - bar.ipynb
              - parallel.ipynb
              - package.ipynb
