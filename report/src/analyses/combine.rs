//! Makes one analysis out of the table of all, so that every call to them can be inlined.

/// Declares `Analyses` and `Reports`, each with a field for each analysis.
macro_rules! analyses {
    ($($field:ident: $analysis:ty,)*) => {
        #[derive(Serialize, Deserialize)]
        pub(crate) struct Analyses {
            $($field: $analysis,)*
        }

        #[derive(Default)]
        pub(crate) struct SpanStates {
            $($field: <$analysis as Observer>::SpanState,)*
        }

        #[derive(Default)]
        pub(crate) struct Reports {
            $(pub $field: <$analysis as Analysis>::Report,)*
        }

        impl Reports {
            pub(crate) fn sections(&self, overview: &Overview, detail: Detail) -> Vec<Section<'_>> {
                vec![$(self.$field.section(overview, detail)),*]
            }
        }

        impl Analyses {
            pub(crate) fn start(input: &RecordingInput<'_>) -> io::Result<Self> {
                Ok(Self { $($field: Analysis::start(input)?,)* })
            }

            pub(crate) fn end_recording(&mut self, input: &RecordingInput<'_>) -> io::Result<()> {
                $(self.$field.end_recording(input)?;)*
                Ok(())
            }

            pub(crate) fn merge(&mut self, other: Self) {
                $(self.$field.merge(other.$field);)*
            }

            pub(crate) fn finish(self, input: &JobInput<'_>) -> io::Result<Reports> {
                Ok(Reports { $($field: self.$field.finish(input)?,)* })
            }
        }

        impl Observer for Analyses {
            type SpanState = SpanStates;
            const SEES_THROUGH_THREADING: bool = true;

            #[inline(always)]
            fn begin(
                &mut self,
                span: &crate::walk::Beginning<'_>,
                parent: Option<&SpanStates>,
            ) -> SpanStates {
                SpanStates { $($field: self.$field.begin(span, parent.map(|it| &it.$field)),)* }
            }

            #[inline(always)]
            fn end(&mut self, span: &crate::walk::Span<'_>, states: SpanStates) -> io::Result<()> {
                $(self.$field.end(span, states.$field)?;)*
                Ok(())
            }

            #[inline(always)]
            fn launch(&mut self, launch: &crate::walk::Launch<'_>) {
                $(self.$field.launch(launch);)*
            }

            #[inline(always)]
            fn advance(&mut self, position: &crate::walk::Position, until: Nanos) -> io::Result<()> {
                $(self.$field.advance(position, until)?;)*
                Ok(())
            }

            #[inline(always)]
            fn gpu_work(&mut self, work: &rocsys_trace_schema::GpuWork, name: crate::walk::NameId) {
                $(self.$field.gpu_work(work, name);)*
            }

            fn reading(&mut self, reading: &rocsys_trace_schema::Reading) {
                $(self.$field.reading(reading);)*
            }

            fn sample(
                &mut self,
                sample: &rocsys_trace_schema::Sample<'_>,
                names: &crate::walk::SampleNames<'_>,
            ) -> io::Result<()> {
                $(self.$field.sample(sample, names)?;)*
                Ok(())
            }

            fn wait(
                &mut self,
                wait: &rocsys_trace_schema::Wait<'_>,
                names: &crate::walk::SampleNames<'_>,
            ) -> io::Result<()> {
                $(self.$field.wait(wait, names)?;)*
                Ok(())
            }
        }
    };
}
