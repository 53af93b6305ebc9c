"""The Ranker as a Keras model: the encoder, dense layers or a backbone, a head, and a sigmoid for each target."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfwatchtime._keras.layer import read_weight, register_serializable
from tfwatchtime._keras.private.layers import collect_direct_weights, iterate_sublayers, unwrap_variable
from tfwatchtime._keras.shapes import disable_autograph
from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.upgrades import LoadStage, apply_migration
from tfwatchtime.features import Encoder
from tfwatchtime.features.shards import ColumnArrays
from tfwatchtime.layers import Head
from tfwatchtime.methods import Method
from tfwatchtime.ranking.backbone import BackboneConfig, copy_initial_weights, finalize_layer_state, use_random_seed
from tfwatchtime.ranking.settings import Settings

#: The head's output or, for a model with targets, a dict of it ("watch_time") and each `p_<target>`.
type ModelOutput = tf.Tensor | dict[str, tf.Tensor]


@register_serializable
class RankerModel(tf.keras.Model):
    """The model that `Ranker.fit` trains. It takes the log's own columns, and works with `decoded` and `export`.

    It returns the head's output or, with targets, a dict of that ("watch_time") and each `p_<target>`.
    """

    def __init__(
        self,
        encoder: Encoder,
        method: Method | dict[str, Any],
        widths: Sequence[int],
        targets: Sequence[str],
        seed: int = 0,
        backbone: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**{**options, "autocast": False, "dtype": "float32"})

        def build_dense_layer(
            name: str, width: int, scale: float, activation: str | None = None
        ) -> tf.keras.layers.Dense:
            initializer = tf.keras.initializers.VarianceScaling(scale, seed=seed + sum(name.encode()))
            return tf.keras.layers.Dense(width, activation, kernel_initializer=initializer, name=name, dtype="float32")

        self.encoder = encoder
        self.targets = tuple(targets)
        self.widths = tuple(widths)
        self.backbone_config = BackboneConfig(**backbone) if backbone else None
        hidden_widths = () if backbone else widths
        self.hidden = [build_dense_layer(f"hidden_{i}", width, 1.0, "swish") for i, width in enumerate(hidden_widths)]
        with use_random_seed(seed):
            self.backbone = _build_backbone_layer(BackboneConfig(**backbone), encoder.width) if backbone else None
        self.head = Head(method, encoder.table, name="head")
        # The targets' output layer. Its name is part of the stored format.
        self.reactions = build_dense_layer("reactions", len(targets), 0.01) if targets else None
        self._apply_network(tf.ones([1]), tf.zeros([1, encoder.width]))
        head_kernel = self.get_head_kernel()
        head_kernel.assign(tf.keras.initializers.RandomNormal(stddev=0.01, seed=seed + 2)(head_kernel.shape))
        self.built = True

    @disable_autograph
    def call(self, columns: Mapping[str, Any], training: bool | None = None, new_rows: bool = False) -> ModelOutput:
        features = self.encoder(columns, new_rows=new_rows)
        return self._build_named_outputs(
            *self._apply_network(self.encoder.duration(columns), features, training=bool(training))
        )

    @disable_autograph
    def compute_output_and_logits(
        self, rows: ColumnArrays, feature_masks: Any = 1.0, hidden_masks: Any = 1.0, *, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the head's output and the targets' `[B, targets]` logits, for encoded rows.

        For dropout, `feature_masks` multiplies the features, and `hidden_masks` the hidden units.
        """
        features = self.encoder.get_feature_store().expand_rows(rows)
        return self._apply_network(rows["duration"], features * feature_masks, hidden_masks, training=training)

    def call_on_encoded_rows(self, rows: ColumnArrays) -> ModelOutput:
        """Returns the output of `call`, for rows that the replay has encoded."""
        return self._build_named_outputs(*self.compute_output_and_logits(rows))

    def call_on_features(self, duration: tf.Tensor, features: tf.Tensor) -> ModelOutput:
        """Returns the output of `call`, from the encoder's output."""
        return self._build_named_outputs(*self._apply_network(duration, features))

    def call_on_preactivations(self, duration: tf.Tensor, preactivations: tf.Tensor) -> ModelOutput:
        """Returns the output of `call`, from the first dense layer's `[B, width]` preactivations."""
        return self._build_named_outputs(
            *self._apply_output_layers(
                duration, self._apply_remaining_hidden_layers(self.hidden[0].activation(preactivations))
            )
        )

    def get_network_weights(self) -> dict[str, tf.Variable]:
        """Returns every weight except the feature store's state, by a name that is the same in both Keras modes."""
        named_layers = [(layer.name, layer) for layer in (*self.hidden, self.head, self.reactions) if layer is not None]
        named_layers += [*iterate_sublayers(self.head, "head."), ("encoder.embedding", self.encoder.embedding)]
        weights = {}
        for path, layer in named_layers:
            for name, weight in collect_direct_weights(layer).items():
                weights[f"{path}.{name}"] = weight
        # Keras numbers the names of a user's sublayers differently in each copy, so these are named by position.
        for index, weight in enumerate(self.get_backbone_weights()):
            weights[f"backbone.{index}"] = unwrap_variable(weight)
        return weights

    def get_head_kernel(self) -> tf.Variable:
        """Returns the head's `[hidden units, logits]` kernel."""
        assert self.head.kernel is not None  # The constructor builds the head.
        return self.head.kernel

    def get_backbone_weights(self) -> list[Any]:
        """Returns the weights of the user's backbone, or an empty list if there is none."""
        return [] if self.backbone is None else list(self.backbone.weights)

    def has_matching_backbone(self, layer: tf.keras.layers.Layer) -> bool:
        """Returns whether `layer` has the same classes and weight shapes as this model's backbone."""
        backbone = BackboneConfig.from_layer(layer)
        shapes = [list(weight.shape) for weight in _build_backbone_layer(backbone, self.encoder.width).weights]
        has_same_classes = self.backbone_config is not None and backbone.layers == self.backbone_config.layers
        return has_same_classes and shapes == [list(weight.shape) for weight in self.get_backbone_weights()]

    def copy(self, *, with_state: bool = True) -> RankerModel:
        """Returns a copy with its own weights. With `with_state=False`, the copy accepts only encoded rows."""
        encoder = Encoder(**vars(self.encoder.options), name=self.encoder.name)
        encoder.build_feature_store(self.encoder.get_feature_store().spec)
        if with_state:
            encoder.get_feature_store().load_state(self.encoder.get_feature_store().get_state())
        model = RankerModel(encoder, self.head.method, **self._get_network_config())
        source_weights = self.get_network_weights()
        for name, weight in model.get_network_weights().items():
            weight.assign(read_weight(source_weights[name]))
        finalize_layer_state(model.backbone)
        return model

    def build(self, input_shape: Any) -> None:
        """Does nothing, because the constructor builds the layers."""

    def get_config(self) -> dict[str, Any]:
        network_config = {**self._get_network_config(), "name": self.name}
        return {"encoder": self.encoder.get_config(), "method": self.head.method.get_config(), **network_config}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> tf.keras.Model:
        model_class, config = apply_migration(LoadStage.CONFIG, cls, (cls, config))
        if model_class is not cls:
            return model_class(**config)
        return cls(**{**config, "encoder": Encoder.from_config(config["encoder"])})

    def _get_network_config(self) -> dict[str, Any]:
        backbone = self.backbone_config and dataclasses.asdict(self.backbone_config)
        return {"widths": list(self.widths), "targets": list(self.targets), "backbone": backbone}

    def _build_named_outputs(self, output: tf.Tensor, logits: tf.Tensor) -> ModelOutput:
        probabilities = {f"p_{name}": tf.sigmoid(logits[:, i]) for i, name in enumerate(self.targets)}
        return {"watch_time": output, **probabilities} if probabilities else output

    def _apply_network(
        self, duration: tf.Tensor, features: tf.Tensor, hidden_masks: Any = 1.0, *, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        if self.backbone is None:
            hidden = self._apply_remaining_hidden_layers(self.hidden[0](features))
        else:
            hidden = tf.cast(self.backbone(features, training=training), tf.float32)
        return self._apply_output_layers(duration, hidden * hidden_masks)

    def _apply_output_layers(self, duration: tf.Tensor, hidden: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return self.head((duration, hidden)), self.reactions(hidden) if self.reactions else hidden[:, :0]

    def _apply_remaining_hidden_layers(self, first_output: tf.Tensor) -> tf.Tensor:
        """Returns the concatenated outputs of all dense layers, which are the head's input."""
        outputs = [first_output]
        for layer in self.hidden[1:]:
            outputs.append(layer(outputs[-1]))
        return tf.concat(outputs, axis=1)


def build_ranker_model(
    encoder: Encoder, method: Method, settings: Settings, backbone: tf.keras.layers.Layer | None
) -> RankerModel:
    """Returns an untrained model for an adapted `encoder`, with a copy of `backbone`."""
    config = None if backbone is None else dataclasses.asdict(BackboneConfig.from_layer(backbone))
    model = RankerModel(encoder, method, settings.layers, encoder.layout.columns.targets, settings.seed, config)
    if backbone is not None:
        copy_initial_weights(model.backbone, backbone)
    return model


def _build_backbone_layer(backbone: BackboneConfig, width: int) -> tf.keras.layers.Layer:
    layer = backbone.build_layer()
    try:
        hidden = layer(tf.zeros([2, width]), training=False)
    except (TypeError, ValueError, tf.errors.InvalidArgumentError) as error:
        raise InputError(f"The backbone does not take this log's {width} features: {error}") from error
    if not tf.is_tensor(hidden) or hidden.shape[:-1] != [2]:
        description = f"the shape {hidden.shape}" if tf.is_tensor(hidden) else f"a {type(hidden).__name__}"
        raise InputError(
            f"A backbone must return the shape [batch, hidden units], but for 2 rows this one returns {description}."
        )
    return layer
